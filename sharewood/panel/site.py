"""The admin site: its first screen, and its pages grouped by what an admin wants to do."""

from typing import Any, Final

from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils import timezone

from scheduling.selectors.rules import strategies_in_force
from sharewood.panel.attention import needing_attention

# Each group's pages, by model, with their titles.
GROUPS: Final = {
    "Look after the cluster": {
        "Node": "Nodes",
        "Partition": "Partitions",
        "MaintenanceWindow": "Maintenance",
        "Gpu": "GPUs",
        "MachinePolicy": "This machine",
        "SlurmLink": "Link to Slurm",
    },
    "Decide who runs next": {
        "Association": "Accounts and shares",
        "SharePolicy": "Usage and decay",
        "PriorityPolicy": "Priority weights",
        "Qos": "QOS",
        "QueuePolicy": "Backfill and preemption",
    },
    "Decide where jobs run": {
        "Policy": "Placement strategy",
        "PinRule": "Pin rules",
        "HostClass": "Host classes",
        "ClassPolicy": "Window and census",
    },
    "Let people in": {"User": "Users", "AuthToken": "API tokens"},
    "See what happened": {
        "Job": "Jobs",
        "Run": "Runs",
        "Allocation": "Allocations",
        "Disagreement": "Disagreements",
        "AuditEntry": "Audit log",
        "Retention": "Pruning",
    },
}


class Panel(admin.AdminSite):
    site_header = site_title = "Sharewood admin"
    index_title = "Admin"
    enable_nav_sidebar = False

    def has_permission(self, request: HttpRequest) -> bool:
        """Let in admins alone, so that no page of our own need ask again."""
        return super().has_permission(request) and request.user.is_superuser

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """Return the groups, in the form that Django gives its apps."""
        apps = super().get_app_list(request)
        pages = {page["object_name"]: page for app in apps for page in app["models"]}
        return [
            {
                "name": group,
                "models": [
                    pages[model] | {"name": title}
                    for model, title in titles.items()
                    if model in pages
                ],
            }
            for group, titles in GROUPS.items()
        ]

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {
            "strategies": strategies_in_force(),
            "concerns": needing_attention(timezone.now()),
        }
        return super().index(request, context)

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> Any:
        return redirect("admin:index")
