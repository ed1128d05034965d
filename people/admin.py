"""Admin pages for users, tokens and the audit log, and the bases of other apps' pages."""

from contextlib import nullcontext
from typing import Any

import knox.admin  # noqa: F401
from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import format_html
from django.views.generic import RedirectView
from knox.models import AuthToken

from people.models import AuditEntry, User
from people.selectors import working_tokens
from people.services import (
    audit,
    check_deletion,
    deactivate,
    delete_logins,
    invite_user,
    rename_login,
    revoke_tokens,
)
from people.web.access import user_of
from people.web.user_forms import AddUserForm, ChangeUserForm

admin.site.unregister([Group, AuthToken])
# Django's own page would change a password with no audit entry and no word of the tokens.
admin.site.password_change = RedirectView.as_view(pattern_name="account")  # type: ignore[method-assign, assignment]
# Knox names a token by its digest, which no owner ever sees, and which is wider than the page.
AuthToken.__str__ = lambda token: f"{token.token_key} of {token.user}"


class ReadOnly:
    """A mixin that forbids adding, changing and deleting, for rows that only services write."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class Audited(admin.ModelAdmin):
    """An admin page that copies what Django notes of each change into the site's audit log."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self.changed(request, f"Added {obj}.")
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        entry = super().log_change(request, obj, message)
        self.changed(request, f"{obj}: {entry.get_change_message()}")
        return entry

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        summary = f"Deleted {obj}."
        super().delete_model(request, obj)
        self.changed(request, summary)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        summary = f"Deleted {', '.join(map(str, queryset))}."
        super().delete_queryset(request, queryset)
        self.changed(request, summary)

    def changed(self, request: HttpRequest, summary: str) -> None:
        """Record an addition, a change or a deletion in the audit log."""
        audit(actor=user_of(request), subject=str(self.opts.verbose_name), summary=summary)


@admin.register(User)
class UserAdmin(Audited, DjangoUserAdmin):
    form, add_form = ChangeUserForm, AddUserForm
    list_display = ["username", "email", "is_active", "is_superuser", "can_run", "last_login"]
    list_filter = ["is_active", "is_superuser", "can_run"]
    fieldsets = [
        (None, {"fields": ["username", "new_name", "first_name", "last_name", "email"]}),
        ("Password and tokens", {"fields": ["password", "revoke_tokens"]}),
        ("Rights", {"fields": ["is_active", "can_run", "unix_user", "is_superuser"]}),
        ("OpenID Connect", {"fields": ["oidc_subject"]}),
    ]
    actions = ["allow", "bar", "invite"]

    @admin.action(description="Allow them to log in")
    def allow(self, request: HttpRequest, users: QuerySet[User]) -> None:
        self.changed(request, f"Allowed to log in: {', '.join(map(str, users))}.")
        self.message_user(request, f"Allowed to log in: {users.update(is_active=True)}.")

    @admin.action(description="Remove their access")
    def bar(self, request: HttpRequest, users: QuerySet[User]) -> None:
        if users.filter(pk=user_of(request).pk).exists():
            self.message_user(request, "You keep your own access.", messages.WARNING)
        if not (others := list(users.exclude(pk=user_of(request).pk))):
            return
        try:
            deactivate([user.pk for user in others])
        except ValidationError as error:
            self.message_user(request, " ".join(error.messages), messages.ERROR)
            return
        self.changed(request, f"Removed the access of: {', '.join(map(str, others))}.")
        self.message_user(request, f"Access removed: {len(others)}. Their jobs go on.")

    @admin.action(description="Make links for them to set a password")
    def invite(self, request: HttpRequest, users: QuerySet[User]) -> HttpResponse:
        site_url, actor = request.build_absolute_uri("/"), user_of(request)
        links = {
            user: user.is_active and invite_user(user, site_url, actor=actor) for user in users
        }
        context = {**self.admin_site.each_context(request), "title": "Links", "links": links}
        return render(request, "admin/people/user/links.html", context)

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        # A name changes through `new_name`, so that a form left open cannot undo a rename.
        return ["username"] if obj else []

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        obj.is_staff = obj.is_superuser
        if "email" in form.changed_data:
            obj.has_unconfirmed_email = False
        super().save_model(request, obj, form, change)
        if not obj.is_active:
            deactivate([obj.pk])
        if name := form.cleaned_data.get("new_name"):
            rename_login(obj, name, actor=user_of(request))
        if form.cleaned_data.get("revoke_tokens"):
            revoke_tokens(working_tokens(obj), actor=user_of(request))

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> Any:
        """Set a user's password, and then say which of their tokens still work."""
        before = self.get_object(request, id)
        reply = super().user_change_password(request, id, form_url)
        user = self.get_object(request, id)
        if before and user and user.password != before.password:
            self._warn_of_tokens(request, user)
        return reply

    def _warn_of_tokens(self, request: HttpRequest, user: User) -> None:
        if keys := ", ".join(working_tokens(user).values_list("token_key", flat=True)):
            text = (
                "These API tokens of {} still work: {}. To end them, tick "
                '<a href="#id_revoke_tokens">Revoke their API tokens</a> and save.'
            )
            self.message_user(request, format_html(text, user, keys), messages.WARNING)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        # Django gives actions no transaction, and they check before they write.
        with transaction.atomic() if request.method == "POST" else nullcontext():
            return super().changelist_view(request, extra_context)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Return the logins, with the causes of a refusal as what protects them."""
        try:
            check_deletion(objs)
        except ValidationError as error:
            return list(objs), {}, set(), error.messages
        return list(objs), {}, set(), []

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        delete_logins([obj], actor=user_of(request))

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        delete_logins(list(queryset), actor=user_of(request))


@admin.register(AuthToken)
class TokenAdmin(Audited):
    """The admin page of API tokens. Deleting one revokes it."""

    list_display = ["token_key", "user", "created", "expiry"]
    fields = readonly_fields = ("token_key", "user", "created", "expiry")
    list_select_related = ["user"]
    search_fields = ["user__username"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def delete_model(self, request: HttpRequest, obj: AuthToken) -> None:
        self.delete_queryset(request, AuthToken.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        revoke_tokens(queryset, actor=user_of(request))


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["at", "actor", "subject", "summary"]
    list_filter = ["subject"]
    list_select_related = ["actor"]
    search_fields = ["summary", "actor__username", "actor__deleted_name"]
