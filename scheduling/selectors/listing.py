"""One page of the Queue."""

from typing import Any, Final

from django.db.models import Count, Q, QuerySet

from live.revisions import per_revision
from scheduling.algorithms.lifecycle import ENDED, LIVE, PLACED, State
from scheduling.models import JOBS, RUNS, Job
from scheduling.selectors.jobs import stored_queue

VIEWS: Final = {"live": LIVE, "waiting": (State.PENDING,), "running": PLACED, "ended": ENDED}
SORTS: Final = {"id": "id", "name": "name", "user": "user__username", "state": "state"}


@per_revision(JOBS, RUNS)
def counts_by_state() -> dict[str, int]:
    heads = Job.objects.filter(parent=None).order_by()
    return dict(heads.values_list("state").annotate(Count("id")))


def matching_ids(*, view: str, text: str, partition: str, user: str, sort: str) -> Any:
    """As something that a paginator can count and slice."""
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
        return jobs.order_by(order, "id").values_list("id", flat=True)
    return InQueueOrder(jobs)


class InQueueOrder:
    """Ids of waiting jobs by position, then of the rest, newest first."""

    def __init__(self, jobs: QuerySet[Job]) -> None:
        position = stored_queue().position
        waiting = jobs.filter(state=State.PENDING).order_by().values_list("id", flat=True)
        self._waiting = sorted(waiting, key=lambda key: position.get(key) or len(position) + key)
        self._rest = jobs.exclude(state=State.PENDING).order_by("-id").values_list("id", flat=True)

    def __len__(self) -> int:
        return len(self._waiting) + self._rest.count()

    def __getitem__(self, page: slice) -> list[int]:
        start, stop = (max(0, own - len(self._waiting)) for own in (page.start, page.stop))
        # One that has started between the queries would be there twice.
        return list(dict.fromkeys([*self._waiting[page], *self._rest[start:stop]]))
