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
        owners = Q(name__icontains=text) | Q(parent__name__icontains=text)
        found = Q(name__icontains=text) | Q(association__in=Association.objects.filter(owners))
        found |= Q(slurm_id=text.partition("_")[0] or "?")
        jobs = jobs.filter(found | Q(id=text) if text.isdecimal() else found)
    if column := SORTS.get(sort.removeprefix("-")):
        order = f"-{column}" if sort.startswith("-") else column
        return jobs.order_by(order, "id").values_list("id", flat=True)
    return InQueueOrder(jobs)


class Joined(Aggregate):
    """Numbers in one cell. As rows, each would wait its turn at the interpreter lock."""

    template = "GROUP_CONCAT(%(expressions)s)"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="STRING_AGG(%(expressions)s::text, ',')")


class InQueueOrder:
    """Ids of waiting jobs by position, then of the rest, newest first."""

    def __init__(self, jobs: QuerySet[Job]) -> None:
        listed = jobs.filter(state=State.PENDING).aggregate(ids=Joined("id"))["ids"] or ""
        ids = np.fromstring(listed, np.int64, sep=",")
        position = values_for(ids, *stored_queue().positions)
        self._waiting = ids[np.argsort(np.where(position, position, 2**40 + ids))]
        self._rest = jobs.exclude(state=State.PENDING).order_by("-id").values_list("id", flat=True)
        self._size = len(ids) + self._rest.count()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, page: slice) -> list[int]:
        start, stop = (max(0, own - len(self._waiting)) for own in (page.start, page.stop))
        # One that has started between the queries would be there twice.
        return list(dict.fromkeys([*self._waiting[page].tolist(), *self._rest[start:stop]]))
