"""What monitoring systems ask for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Final

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework.request import Request
from rest_framework.views import APIView

from cluster.models import SlurmLink
from fairshare.selectors.standing import current_standing
from live.hub import hub
from people.web.fields import AnyAccept
from scheduling.algorithms.availability import CLOSED
from scheduling.algorithms.jobs.lifecycle import State
from scheduling.models import LastCycle
from scheduling.selectors.availability import current_availability
from scheduling.selectors.health import has_stalled, last_cycle_at
from scheduling.selectors.listing import counts_by_state
from scheduling.selectors.overview import use_by_model

STARTED_AT: Final = timezone.now()


@login_not_required
def health(request: HttpRequest) -> JsonResponse:
    """Report when the last cycle ran, with status 503 if the scheduler has stalled."""
    cycle_at = last_cycle_at()
    is_stalled = has_stalled(cycle_at or STARTED_AT, timezone.now())
    answer = {"status": "stalled" if is_stalled else "ok", "last_cycle": cycle_at}
    return JsonResponse(answer, status=503 if is_stalled else 200)


class MetricsView(APIView):
    content_negotiation_class: Any = AnyAccept
    schema = None

    def check_permissions(self, request: Request) -> None:
        if not settings.HAS_PUBLIC_METRICS:
            super().check_permissions(request)

    def get(self, request: Request) -> HttpResponse:
        registry = CollectorRegistry()
        registry.register(SiteCollector())
        ProcessCollector(registry=registry)
        return HttpResponse(generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)


class SiteCollector(Collector):
    """The site's Prometheus gauges, read afresh at each scrape."""

    def collect(self) -> Iterator[Metric]:
        load, availability = current_availability()
        counts, standing = counts_by_state(), current_standing()
        yield _gauge("jobs", "Jobs", ["state"], {(state,): counts.get(state, 0) for state in State})
        closed = Counter(closure.state for closure in availability.closures.values())
        nodes = {("up",): len(load.cluster.nodes) - closed.total()}
        nodes |= {(state,): closed[state] for state in CLOSED}
        yield _gauge("nodes", "Nodes", ["state"], nodes)
        gpus = {
            (use.name, state): getattr(use, state)
            for use in use_by_model(availability)
            for state in ("used", "free", "reserved", "withheld", "down")
        }
        yield _gauge("gpus", "GPUs", ["model", "state"], gpus)
        tree = standing.tree
        top_accounts = [
            key for key in tree.children.get(tree.root, ()) if not tree.entries[key].is_user
        ]
        for name, parts in (("promised", standing.promised), ("received", standing.received)):
            shares = {(tree.entries[key].name,): parts[tree.position[key]] for key in top_accounts}
            yield _gauge(f"share_{name}_ratio", f"The part {name}", ["account"], shares)
        for at, seconds in LastCycle.objects.exclude(at=None).values_list("at", "seconds"):
            yield _gauge(
                "cycle_timestamp_seconds", "The last cycle", [], {(): at and at.timestamp()}
            )
            yield _gauge("cycle_duration_seconds", "How long it took to plan", [], {(): seconds})
        if read_at := SlurmLink.current().read_at:
            yield _gauge(
                "slurm_timestamp_seconds", "The last reading", [], {(): read_at.timestamp()}
            )
        yield _gauge("websockets", "Open to this process", [], {(): hub.sockets_of()})


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, Any]) -> Metric:
    gauge = GaugeMetricFamily(f"sharewood_{name}", meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(list(map(str, key)), value)
    return gauge
