"""Bases for admin pages whose changes the scheduler and open browsers must hear of."""

from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import transaction
from django.forms import BaseInlineFormSet, ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from live.revisions import bump
from people.admin import Audited


class MergingForm(ModelForm):
    """A form that saves only the fields that were edited in it.

    Left open, it therefore does not undo what others have changed meanwhile.
    """

    refusal: ClassVar[list[str]] = []
    """Why the same input has just failed to be saved."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items() if self.instance.pk else ():
            shown = self.add_initial_prefix(name)
            is_omitted = field.hidden_widget().value_omitted_from_data(self.data, self.files, shown)
            field.show_hidden_initial = not (self.is_bound and is_omitted)

    def clean(self) -> None:
        super().clean()
        for name, field in self.fields.items():
            if field.show_hidden_initial and name not in self.changed_data:
                self.cleaned_data.pop(name, None)
        if self.refusal:
            raise ValidationError(f"Nothing was saved. {' '.join(self.refusal)}")


class BumpsRevision(Audited):
    """An admin page that bumps the revision named by `bumps` on every change.

    `changed` may raise ValidationError, for a rule that can only be checked once all is written.
    The change is then rolled back, and the form comes back as it was filled in.
    """

    bumps: ClassVar[str]

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        bump(self.bumps)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except ValidationError as error:
            vars(request)["refusal"] = error.messages
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        own = {"Meta": vars(form)["Meta"], "refusal": vars(request).get("refusal", [])}
        return type(form.__name__, (MergingForm, form), own)


class SettingsAdmin(BumpsRevision):
    """An admin page for a single row, whose list page is its form."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        context |= {"title": str(context["original"]), "subtitle": None, "is_single_row": True}
        context["show_save_and_continue"] = False
        return super().render_change_form(request, context, *args, **kwargs)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if row := self.model._default_manager.first():
            return row
        with transaction.atomic():
            bump(self.bumps)
            return self.model._default_manager.get_or_create(pk=1)[0]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_change", 1)


class LabelledRows(BaseInlineFormSet):
    """An inline formset that labels every field.

    Django's tables of rows label only their columns, which a screen reader does not follow.
    """

    def add_fields(self, form: Any, index: int | None) -> None:
        super().add_fields(form, index)
        for name, field in form.fields.items():
            # A choice of a related row is wrapped, with its buttons, in another widget.
            getattr(field.widget, "widget", field.widget).attrs["aria-label"] = field.label or name
