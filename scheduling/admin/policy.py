"""The admin pages for placement, priority, backfill, pin rules and pruning."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path
from django.utils import timezone
from django.views.decorators.http import require_POST

from cluster.models import Partition
from fairshare.selectors.standing import current_standing
from live.admin import BumpsRevision, LabelledRows, SettingsAdmin
from people.web.access import user_of
from scheduling.models import (
    POLICY,
    PartitionStrategy,
    PinRule,
    Policy,
    PriorityPolicy,
    QueuePolicy,
    Retention,
)
from scheduling.selectors.comparison import compare_strategies
from scheduling.selectors.pins import rule_status
from scheduling.selectors.rules import strategies_in_force
from scheduling.services.site.policy import switch_strategy


class PartitionStrategyInline(admin.TabularInline):
    model = PartitionStrategy
    formset = LabelledRows
    extra = 0

    def formfield_for_foreignkey(self, *args: Any, **kwargs: Any) -> Any:
        in_use = Partition.objects.filter(is_retired=False)
        return super().formfield_for_foreignkey(*args, **kwargs, queryset=in_use)


@admin.register(Policy)
class PolicyAdmin(SettingsAdmin):
    bumps = POLICY
    inlines = [PartitionStrategyInline]
    fieldsets = [
        (
            "Network distances",
            {
                "description": "Two tasks that talk cost their bandwidth times the distance "
                "between their nodes. On one node it is 0.",
                "fields": ["distance_rack", "distance_domain", "distance_cluster"],
            },
        ),
        ("Search budget of ga and mixed", {"fields": ["search_evaluations", "search_deadline_s"]}),
    ]

    def get_urls(self) -> list[URLPattern]:
        switch = self.admin_site.admin_view(require_POST(self.switch))
        return [
            path("switch/", switch, name="switch_strategy"),
            path("compare/", self.admin_site.admin_view(self.compare), name="compare_strategies"),
            *super().get_urls(),
        ]

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        context["strategies"] = strategies_in_force()
        return super().render_change_form(request, context, *args, **kwargs)

    def compare(self, request: HttpRequest) -> HttpResponse:
        """Show the placement strategies side by side."""
        if not self.has_change_permission(request):
            raise PermissionDenied
        context = {
            **self.admin_site.each_context(request),
            "title": "The strategies compared",
            "trials": compare_strategies(timezone.now()),
            "strategies": strategies_in_force(),
        }
        return render(request, "admin/scheduling/policy/compare.html", context)

    def switch(self, request: HttpRequest) -> HttpResponse:
        """Make the posted strategy the site's own."""
        if not self.has_change_permission(request):
            raise PermissionDenied
        strategy = request.POST.get("strategy", "")
        try:
            messages.success(request, switch_strategy(strategy=strategy, actor=user_of(request)))
        except ValidationError as error:
            messages.error(request, error.messages[0])
        if "from_index" in request.POST:
            return redirect("admin:index")
        return redirect("admin:scheduling_policy_change", 1)


@admin.register(PriorityPolicy)
class PriorityPolicyAdmin(SettingsAdmin):
    bumps = POLICY
    fieldsets = [
        (
            None,
            {
                "description": "A job's priority is the sum of five factors between 0 and 1, each "
                "times its weight, less the job's nice.",
                "fields": ["fairshare", "age", "size", "partition", "qos", "max_age_s"],
            },
        )
    ]

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        weights, users = context["original"], current_standing().ranking.users
        if users and weights.age > weights.fairshare / users:
            messages.warning(
                request,
                f"Age can override shares. With {users:,} users, neighbouring ranks differ by "
                f"{weights.fairshare / users:,.1f} points; waiting earns up to {weights.age:,}.",
            )
        return super().render_change_form(request, context, *args, **kwargs)


@admin.register(QueuePolicy)
class QueuePolicyAdmin(SettingsAdmin):
    bumps = POLICY


@admin.register(PinRule)
class PinRuleAdmin(BumpsRevision):
    bumps = POLICY
    list_display = ["name", "account", "user", "name_pattern", "roles", "label", "status"]
    autocomplete_fields = ["account", "user"]
    readonly_fields = ["status"]

    def status(self, rule: PinRule) -> str:
        """Say which node a rule pins to, or why it can have no effect."""
        return rule_status(rule) if rule.pk else "New"


@admin.register(Retention)
class RetentionAdmin(SettingsAdmin):
    bumps = POLICY
