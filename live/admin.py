"""Bases for admin pages whose changes the scheduler and open browsers must hear of."""

from typing import Any, ClassVar

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.forms import BaseInlineFormSet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from live.revisions import bump
from people.admin import Audited


class BumpsRevision(Audited):
    """An admin page that bumps the revision named by `bumps` on every change."""

    bumps: ClassVar[str]

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        bump(self.bumps)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Some rules can only be checked once the row and its inlines are all written.
        try:
            return super().changeform_view(request, *args, **kwargs)
        except ValidationError as error:
            messages.error(request, f"Nothing was saved. {' '.join(error.messages)}")
            return redirect(request.get_full_path())


class SettingsAdmin(BumpsRevision):
    """An admin page for a single row, whose list page is its form."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        row = self.model.current()
        row.pk = 1
        return row

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_change", 1)


class LabelledRows(BaseInlineFormSet):
    """An inline formset that labels every field.

    Django's tables of rows label only their columns, which a screen reader does not follow.
    """

    def add_fields(self, form: Any, index: int | None) -> None:
        super().add_fields(form, index)
        for name, field in form.fields.items():
            field.widget.attrs["aria-label"] = field.label or name
