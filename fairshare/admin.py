from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html

from fairshare.models import USAGE, Association, Qos, SharePolicy
from fairshare.selectors.standing import current_standing
from fairshare.services.usage import reset_usage
from live.admin import Announcing, SettingsAdmin
from people.admin import ReadOnly
from people.web.access import user_of


@admin.register(Association)
class AssociationAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["name", "parent", "partition", "shown_shares", "usage", "place", "editor"]
    list_filter = [("user", admin.EmptyFieldListFilter), "is_removed"]
    list_select_related = ["parent"]
    search_fields = ["name", "parent__name", "description"]

    @admin.display(description="shares", ordering="shares")
    def shown_shares(self, association: Association) -> int | str:
        return "parent" if association.shares is None else association.shares

    def place(self, association: Association) -> int | None:
        standing = current_standing()
        position = standing.tree.position.get(association.pk)
        return None if position is None else int(standing.ranking.place[position]) or None

    @admin.display(description="")
    def editor(self, association: Association) -> str:
        link = format_html('<a href="/shares/?pick={}">Edit on Shares</a>', association.pk)
        return "removed" if association.is_removed else link


@admin.register(Qos)
class QosAdmin(Announcing):
    announces = USAGE
    list_display = ["name", "priority"]


@admin.register(SharePolicy)
class SharePolicyAdmin(SettingsAdmin):
    announces = USAGE

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if "reset_usage" in request.POST:
            reset_usage(actor=user_of(request), now=timezone.now())
            self.message_user(request, "All usage is now zero.")
        return super().response_change(request, obj)
