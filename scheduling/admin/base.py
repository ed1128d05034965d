"""What the admin pages for nodes and partitions have in common."""

from collections.abc import Collection, Iterable
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path, reverse

from cluster.formats.host_lists import fold_hosts
from cluster.models import NODES
from cluster.services.nodes import nodes_changed
from live.admin import BumpsRevision
from people.web.access import user_of
from scheduling.selectors.node_warnings import layout_warnings
from scheduling.services.site.nodes import check_running_jobs_fit
from scheduling.services.site.upkeep import Report


def warn(request: HttpRequest, warnings: Iterable[str]) -> None:
    for warning in warnings:
        messages.warning(request, warning)


def tell(request: HttpRequest, report: Report) -> None:
    messages.success(request, report.summary)
    warn(request, report.warnings)


def admin_page(request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
    """Render a page of our own within the admin panel."""
    frame = admin.site.each_context(request)
    return render(request, f"admin/cluster/{template}", {**frame, "title": title, **context})


class ClusterAdmin(BumpsRevision):
    """A base that checks each change against live jobs, and retires where Django would delete."""

    bumps = NODES
    change_form_template = "admin/cluster/retirable_form.html"

    def retire(self, names: Collection[str], **options: Any) -> Report:
        """Call the service that retires rows of this model."""
        raise NotImplementedError

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        nodes_changed()
        check_running_jobs_fit()
        warn(request, layout_warnings())

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["engine"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Turn Django's own deletion off, with its button and its action."""
        return False

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.retire_view)
        return [path("retire/", view, name=f"retire_{self.opts.model_name}"), *super().get_urls()]

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        row = self.get_object(request, object_id)
        return self.ask_to_retire(request, [row.name]) if row else self.back_to_list()

    @admin.action(description="Retire the selected %(verbose_name_plural)s")
    def retire_selected(self, request: HttpRequest, rows: QuerySet) -> HttpResponse:
        return self.ask_to_retire(request, list(rows.values_list("name", flat=True)))

    def ask_to_retire(self, request: HttpRequest, names: list[str]) -> HttpResponse:
        """Show what retiring would do, or why it cannot be done."""
        context: dict[str, Any] = {
            "opts": self.opts,
            # One field, as Django refuses a form of more than a thousand.
            "names": "\n".join(names),
            "listed": ", ".join(fold_hosts(names)),
            "action": reverse(f"admin:retire_{self.opts.model_name}"),
        }
        try:
            context["warnings"] = self.retire(names, actor=None, dry_run=True).warnings
        except ValidationError as error:
            context["refusal"] = error.messages[0]
        noun = self.opts.verbose_name if len(names) == 1 else self.opts.verbose_name_plural
        return admin_page(request, "retire.html", f"Retire {len(names):,} {noun}", **context)

    def retire_view(self, request: HttpRequest) -> HttpResponse:
        """Retire what the admin has confirmed."""
        if posted := request.POST.get("names"):
            names = posted.replace("\r", "").split("\n")
            try:
                tell(request, self.retire(names, actor=user_of(request)))
            except ValidationError:
                return self.ask_to_retire(request, names)
        return self.back_to_list()

    def back_to_list(self) -> HttpResponse:
        return redirect(f"admin:cluster_{self.opts.model_name}_changelist")
