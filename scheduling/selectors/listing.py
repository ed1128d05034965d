"""One page of the Queue."""

from typing import Final

from django.db.models import Q, QuerySet

from scheduling.algorithms.lifecycle import ENDED, LIVE, PLACED, State
from scheduling.models import Job
from scheduling.selectors.jobs import stored_queue

VIEWS: Final = {"live": LIVE, "waiting": (State.PENDING,), "running": PLACED, "ended": ENDED}
SORTS: Final = {"id": "id", "name": "name", "user": "user__username", "state": "state"}


def matching_ids(*, view: str, text: str, partition: str, user: str, sort: str) -> list[int]:
    jobs = Job.objects.filter(state__in=VIEWS[view], parent=None)
    if partition:
        jobs = jobs.filter(partition__name=partition)
    if user:
        jobs = jobs.filter(user__username=user)
    if text:
        found = Q(name__icontains=text) | Q(user__username__icontains=text)
        found |= Q(association__parent__name__icontains=text)
        found |= Q(slurm_id=text.partition("_")[0] or "?")
        jobs = jobs.filter(found | Q(id=text) if text.isdecimal() else found)
    if column := SORTS.get(sort.removeprefix("-")):
        order = f"-{column}" if sort.startswith("-") else column
        return list(jobs.order_by(order, "id").values_list("id", flat=True))
    return in_queue_order(jobs)


def in_queue_order(jobs: QuerySet[Job]) -> list[int]:
    """Waiting jobs by position, then the rest, newest first."""
    position = stored_queue().position
    waiting = list(jobs.filter(state=State.PENDING).values_list("id", flat=True))
    waiting.sort(key=lambda key: position.get(key, len(position) + key))
    rest = jobs.exclude(state=State.PENDING).order_by("-id")
    return list(dict.fromkeys([*waiting, *rest.values_list("id", flat=True)]))
