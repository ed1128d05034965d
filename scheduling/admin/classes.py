"""The admin pages for host class settings and disagreements."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from cluster.models import CLASSES, ClassPolicy
from cluster.services.census import take_census
from live.admin import SettingsAdmin
from people.admin import ReadOnly
from people.web.access import user_of
from scheduling.models import Disagreement
from scheduling.services.jobs.disagreements import clear_disagreements


@admin.register(ClassPolicy)
class ClassPolicyAdmin(SettingsAdmin):
    bumps = CLASSES

    def save_model(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().save_model(request, *args, **kwargs)
        if "census" in request.POST:
            take_census(timezone.now())
            self.message_user(request, "The census is taken.")


@admin.register(Disagreement)
class DisagreementAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["at", "node_name", "gpus", "replica", "is_alone", "is_cleared"]
    list_filter = ["is_cleared", ("node", admin.RelatedOnlyFieldListFilter)]
    list_select_related = ["replica"]
    actions = ["clear"]

    @admin.action(description="Clear the record of these nodes, and resume those drained for it")
    def clear(self, request: HttpRequest, disagreements: QuerySet[Disagreement]) -> None:
        self.message_user(request, clear_disagreements(disagreements, actor=user_of(request)))
