"""Read-only admin pages for GPUs and host classes.

Nodes and partitions are edited in `scheduling`, which knows what runs on them.
"""

from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from cluster.formats.host_lists import fold_hosts
from cluster.models import Gpu, HostClass
from people.admin import ReadOnly


@admin.register(Gpu)
class GpuAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["node", "index", "model", "memory_mib"]
    list_filter = ["model", "node__state", "node__partitions"]
    search_fields = ["node__name"]


@admin.register(HostClass)
class HostClassAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["type", "number", "traits", "node_count"]
    list_filter = ["type"]
    readonly_fields = ["members"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[HostClass]:
        return super().get_queryset(request).annotate(node_count=Count("nodes"))

    @admin.display(description="nodes", ordering="node_count")
    def node_count(self, host_class: HostClass) -> int:
        return vars(host_class)["node_count"]

    def members(self, host_class: HostClass) -> str:
        return ", ".join(fold_hosts(host_class.nodes.values_list("name", flat=True)))
