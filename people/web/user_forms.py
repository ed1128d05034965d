"""The admin panel's forms for a user, which ask the services before anything is saved."""

from typing import Any, Final

from django import forms
from django.contrib.auth.forms import AdminUserCreationForm, UserChangeForm, UsernameField
from django.utils.html import escape

from people.selectors import why_name_is_fixed, working_tokens
from people.services import check_an_admin_stays, check_new_names, check_rename, check_unix_user

STORED_FIELDS: Final = (
    *("first_name", "last_name", "email", "oidc_subject"),
    *("is_active", "can_run", "unix_user", "is_superuser"),
)


class AddUserForm(AdminUserCreationForm):
    def clean_username(self) -> str:
        check_new_names([name := self.cleaned_data["username"]])
        return name


class ChangeUserForm(UserChangeForm):
    """A form that changes only the fields that the admin has touched."""

    new_name = UsernameField(
        required=False, help_text="To rename them. Past edits and log entries keep their words."
    )
    revoke_tokens = forms.BooleanField(label="Revoke their API tokens", required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A browser would otherwise fill in the name of the admin.
        self.fields["new_name"].widget.attrs["autocomplete"] = "off"
        if cause := why_name_is_fixed(self.instance):
            # Django shows help as HTML.
            self.fields["new_name"].help_text = escape(f"The name cannot change. {cause}")
        if self.instance.has_unconfirmed_email:
            self.fields["email"].help_text = "They set this, and have not confirmed it."
        tokens = working_tokens(self.instance).count()
        self.fields["revoke_tokens"].help_text = f"Tokens that work now: {tokens}."
        for name in STORED_FIELDS:
            is_sent_back = self.add_initial_prefix(name) in self.data
            self.fields[name].show_hidden_initial = is_sent_back or not self.is_bound

    def clean_new_name(self) -> str:
        """Return the name to change to, or nothing if it stays."""
        name = self.cleaned_data["new_name"]
        if name in ("", self.instance.username):
            return ""
        check_rename(self.instance, name)
        return name

    def clean_unix_user(self) -> str:
        name = self.cleaned_data["unix_user"]
        if "unix_user" in self.changed_data:
            check_unix_user(name)
        return name

    def clean(self) -> dict[str, Any] | None:
        # A form left open must not give back a right that was taken meanwhile.
        for name in set(STORED_FIELDS) - set(self.changed_data):
            self.cleaned_data[name] = getattr(self.instance, name)
        if not (self.cleaned_data["is_active"] and self.cleaned_data["is_superuser"]):
            check_an_admin_stays([self.instance.pk])
        return super().clean()
