"""Nodes, with what their jobs leave free."""

from typing import Any

from rest_framework import serializers, viewsets

from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU
from cluster.models import Node
from cluster.web.api import NodeSerializer
from scheduling.selectors.load import current_load


class LoadedNodeSerializer(NodeSerializer):
    free_cpus = serializers.SerializerMethodField()
    free_memory_mib = serializers.SerializerMethodField()
    free_gpus = serializers.SerializerMethodField()

    class Meta(NodeSerializer.Meta):
        fields = [*NodeSerializer.Meta.fields, "free_cpus", "free_memory_mib", "free_gpus"]

    def get_free_cpus(self, node: Node) -> int:
        return self._free(node, "cpu_milli") // MILLI_PER_CORE

    def get_free_memory_mib(self, node: Node) -> int:
        return self._free(node, "memory_mib")

    def get_free_gpus(self, node: Node) -> float:
        return self._free(node, "gpu_milli") / WHOLE_GPU

    def _free(self, node: Node, resource: str) -> int:
        capacity = self.context["capacity"]
        position = capacity.inventory.position.get(node.name)
        return 0 if position is None else int(getattr(capacity, resource)[position].sum())


class NodeViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = Node.objects.prefetch_related("gpus", "partitions")
    serializer_class = LoadedNodeSerializer

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "capacity": current_load().capacity}
