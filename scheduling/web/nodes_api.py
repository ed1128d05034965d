"""Nodes, with what a new job could have of them."""

from typing import Any, Final

from rest_framework import serializers, viewsets

from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU
from cluster.models import Node
from cluster.web.api import GpuSerializer, NodeSerializer
from scheduling.algorithms.availability import Availability, GpuState, GpuStatus
from scheduling.selectors.availability import current_availability

JUST_ADDED: Final = GpuStatus(GpuState.WITHHELD, "It has only just been added.")


class GpuStatusSerializer(GpuSerializer):
    state = serializers.CharField(help_text=f"One of: {', '.join(GpuState)}.")
    reason = serializers.CharField(help_text="The state, in a sentence.")
    free_milli = serializers.IntegerField(help_text="The thousandths that a new job could have.")
    reserved_for = serializers.IntegerField(allow_null=True, help_text="A job's id.")

    class Meta(GpuSerializer.Meta):
        fields = [*GpuSerializer.Meta.fields, "state", "reason", "free_milli", "reserved_for"]


class LoadedNodeSerializer(NodeSerializer):
    state = serializers.ChoiceField([*Node.State.values, GpuState.MAINTENANCE.value])
    gpus = GpuStatusSerializer(many=True)
    free_cpus = serializers.IntegerField()
    free_memory_mib = serializers.IntegerField()
    free_gpus = serializers.FloatField()

    class Meta(NodeSerializer.Meta):
        fields = [*NodeSerializer.Meta.fields, "free_cpus", "free_memory_mib", "free_gpus"]

    def to_representation(self, node: Node) -> dict[str, Any]:
        """Add to the stored node and GPUs what their availability says of them."""
        availability: Availability = self.context["availability"]
        capacity, statuses = availability.capacity, {}
        figures = {"free_cpus": 0, "free_memory_mib": 0, "free_gpus": 0.0}
        if (position := capacity.inventory.position.get(node.name)) is not None:
            indexes = (gpu.index for gpu in capacity.inventory.nodes[position].gpus)
            statuses = dict(zip(indexes, availability.gpus[position], strict=True))
            if closure := availability.closures.get(position):
                node.state, node.reason = closure.state.value, closure.reason
            if not availability.why_unavailable(position):
                figures = {
                    "free_cpus": capacity.cpu_milli[position] // MILLI_PER_CORE,
                    "free_memory_mib": capacity.memory_mib[position],
                    "free_gpus": availability.milli[GpuState.FREE][position].sum() / WHOLE_GPU,
                }
        for gpu in node.gpus.all():
            status = statuses.get(gpu.index, JUST_ADDED)
            vars(gpu).update(
                state=status.state.value,
                reason=status.text,
                free_milli=status.parts.get(GpuState.FREE, 0),
                reserved_for=status.reserved_for,
            )
        vars(node).update(figures)
        return super().to_representation(node)


class NodeViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = Node.objects.prefetch_related("gpus", "partitions")
    serializer_class = LoadedNodeSerializer

    def get_serializer_context(self) -> dict[str, Any]:
        _, availability = current_availability()
        return {**super().get_serializer_context(), "availability": availability}
