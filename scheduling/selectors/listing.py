"""One page of the Queue."""

from typing import Any, Final

import numpy as np
from django.db.models import Aggregate, Count, Q, QuerySet, TextField

from fairshare.algorithms.standing import values_for
from fairshare.models import Association
from live.revisions import per_revision
from scheduling.algorithms.jobs.lifecycle import ENDED, LIVE, PLACED, State
from scheduling.models import JOBS, RUNS, Job
from scheduling.selectors.jobs import stored_queue

VIEWS: Final = {"live": LIVE, "waiting": (State.PENDING,), "running": PLACED, "ended": ENDED}
SORTS: Final = {"id": "id", "name": "name", "user": "user__username", "state": "state"}


@per_revision(JOBS, RUNS)
def counts_by_state() -> dict[str, int]:
    """Count the jobs in each state. An array or a verified job counts as one."""
    top_level = Job.objects.filter(parent=None).order_by()
    return dict(top_level.values_list("state").annotate(Count("id")))


def matching_ids(*, view: str, text: str, partition: str, user: str, sort: str) -> Any:
    """Return the ids of the matching jobs, as something that a paginator can count and slice."""
    jobs = Job.objects.filter(state__in=VIEWS[view], parent=None)
    if partition:
        jobs = jobs.filter(partition__name=partition)
    if user:
        jobs = jobs.filter(user__username=user)
    if text:
        owners = Q(name__icontains=text) | Q(parent__name__icontains=text)
        matches = Q(name__icontains=text) | Q(association__in=Association.objects.filter(owners))
        matches |= Q(slurm_id=text.partition("_")[0] or "?")
        jobs = jobs.filter(matches | Q(id=text) if text.isdecimal() else matches)
    if column := SORTS.get(sort.removeprefix("-")):
        order = f"-{column}" if sort.startswith("-") else column
        return jobs.order_by(order, "id").values_list("id", flat=True)
    return InQueueOrder(jobs)


class CommaJoined(Aggregate):
    """An aggregate that joins numbers with commas, in one cell.

    As rows, each would wait its turn at the interpreter lock.
    """

    template = "GROUP_CONCAT(%(expressions)s)"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="STRING_AGG(%(expressions)s::text, ',')")


class InQueueOrder:
    """Ids of waiting jobs by position, then of the rest, newest first."""

    def __init__(self, jobs: QuerySet[Job]) -> None:
        joined_ids = jobs.filter(state=State.PENDING).aggregate(ids=CommaJoined("id"))["ids"] or ""
        ids = np.fromstring(joined_ids, np.int64, sep=",")
        position = values_for(ids, *stored_queue().positions)
        self._waiting = ids[np.argsort(np.where(position, position, 2**40 + ids))]
        self._rest = jobs.exclude(state=State.PENDING).order_by("-id").values_list("id", flat=True)
        self._size = len(ids) + self._rest.count()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, page: slice) -> list[int]:
        start, stop = (max(0, bound - len(self._waiting)) for bound in (page.start, page.stop))
        # One that has started between the queries would be there twice.
        return list(dict.fromkeys([*self._waiting[page].tolist(), *self._rest[start:stop]]))
