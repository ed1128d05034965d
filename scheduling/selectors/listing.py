"""One page of the Queue."""

import re
from typing import Any, Final, NamedTuple

import numpy as np
from django.db.models import Aggregate, Count, Q, QuerySet, TextField

from fairshare.algorithms.standing import values_for
from fairshare.models import Association
from live.revisions import per_revision
from scheduling.algorithms.jobs.arrays import Array
from scheduling.algorithms.jobs.dependencies import LABEL
from scheduling.algorithms.jobs.lifecycle import ENDED, LIVE, PLACED, State
from scheduling.models import JOBS, RUNS, Job
from scheduling.selectors.jobs import stored_queue

VIEWS: Final = {"live": LIVE, "waiting": (State.PENDING,), "running": PLACED, "ended": ENDED}
SORTS: Final = {"id": "id", "name": "name", "user": "user__username", "state": "state"}


class Search(NamedTuple):
    """The filters that hold for every view. An empty one lets all jobs through."""

    text: str = ""
    partition: str = ""
    user: str = ""

    def jobs(self) -> QuerySet[Job]:
        jobs = Job.objects.filter(_matching(self.text) if self.text else Q(parent=None))
        if self.partition:
            jobs = jobs.filter(partition__name=self.partition)
        return jobs.filter(user__username=self.user) if self.user else jobs


def _matching(text: str) -> Q:
    """Match a name, an owner or an id. Members are left out, but for one that is named."""
    owners = Q(name__icontains=text) | Q(parent__name__icontains=text)
    matches = Q(name__icontains=text) | Q(association__in=Association.objects.filter(owners))
    matches |= Q(slurm_id__in=[text, text.partition("_")[0] or text])
    matches &= Q(parent=None)
    return matches | _labelled(text) if re.fullmatch(LABEL, text) else matches


def _labelled(label: str) -> Q:
    """Match the job or member with this label. Its array stands for an element not yet issued."""
    key, _, index = label.partition("_")
    if not index:
        return Q(id=key)
    member = Q(parent=key, index=index)
    array = Job.objects.filter(id=key).values_list("array", flat=True).first()
    is_unissued = array and int(index) in Array.parse(array) and not Job.objects.filter(member)
    return Q(id=key) if is_unissued else member


@per_revision(JOBS, RUNS)
def counts_by_state() -> dict[str, int]:
    """Count the jobs in each state. An array or a verified job counts as one."""
    return _counted(Search().jobs())


def counts_by_view(search: Search | None = None) -> dict[str, int]:
    """Count the jobs that each view would list."""
    by_state = _counted(search.jobs()) if search and any(search) else counts_by_state()
    return {view: sum(by_state.get(state, 0) for state in states) for view, states in VIEWS.items()}


def _counted(jobs: QuerySet[Job]) -> dict[str, int]:
    return dict(jobs.order_by().values_list("state").annotate(Count("id")))


def matching_ids(search: Search, *, view: str, sort: str) -> Any:
    """Return the ids of the matching jobs, as something that a paginator can count and slice."""
    jobs = search.jobs().filter(state__in=VIEWS[view])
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
