"""The Host classes page, and the same rows in the API."""

from collections import defaultdict
from typing import Final

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import generics, serializers

from cluster.algorithms.host_classes import ClassType
from cluster.models import Census, ClassPolicy, Node
from scheduling.models import Disagreement
from scheduling.selectors.classes import ClassRow, class_rows, current_classes

DISAGREEMENTS_SHOWN: Final = 30
SAME_UNDER: Final = {
    ClassType.GPU_FINE: "The same GPU model, driver and CPU architecture.",
    ClassType.GPU_COARSE: "The same GPU architecture, major driver version and CPU architecture.",
    ClassType.FINE: "The same operating system and CPU family.",
    ClassType.COARSE: "The same operating system and CPU maker.",
}


class ClassRowSerializer(serializers.Serializer):
    type = serializers.CharField()
    traits = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField())
    credit = serializers.FloatField()
    quota = serializers.IntegerField()
    slots_in_use = serializers.IntegerField()

    def get_fields(self) -> dict[str, serializers.Field]:
        number = serializers.IntegerField(source="number", help_text="0 is uncommitted work.")
        return {"class": number, **super().get_fields()}


class HostClassesView(generics.ListAPIView):
    serializer_class = ClassRowSerializer

    def get_queryset(self) -> list[ClassRow]:  # type: ignore[override]
        return class_rows()


def host_classes(request: HttpRequest) -> HttpResponse:
    """Show the Host classes page."""
    rows, quotas = defaultdict(list), current_classes().quotas
    for row in class_rows():
        rows[row.type].append(row)
    disagreements = Disagreement.objects.select_related("node", "replica")
    context = {
        "types": [
            (kind, meaning, quotas[kind], rows[kind]) for kind, meaning in SAME_UNDER.items()
        ],
        "census": Census.current(),
        "policy": ClassPolicy.current(),
        "disagreements": disagreements[:DISAGREEMENTS_SHOWN],
        "quarantined": Node.objects.filter(is_quarantined=True, state=Node.State.DRAINED),
    }
    return render(request, "classes.html", context)
