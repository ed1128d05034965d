"""Questions that the real planner answers, with nothing stored."""

import time
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.search import with_search
from scheduling.algorithms.snapshot import Reason, Snapshot
from scheduling.algorithms.tasks import task_names
from scheduling.models import Job, Policy
from scheduling.selectors.snapshot import CANDIDATE, take_snapshot


class TaskPlace(NamedTuple):
    task: str
    node: str
    gpus: list[int]


class Forecast(NamedTuple):
    partition: str
    placements: list[TaskPlace]
    reason: Reason | None
    jobs_ahead: int

    @property
    def starts_now(self) -> bool:
        return self.reason is None


def with_deadline(snapshot: Snapshot) -> Snapshot:
    """The snapshot, with the policy's time for a search counted from this moment."""
    deadline = time.monotonic() + Policy.current().search_deadline_s
    tuning = replace(snapshot.tuning, out_of_time=lambda: time.monotonic() > deadline)
    return replace(snapshot, tuning=tuning)


def forecast(job: Job, now: datetime) -> Forecast:
    """What the next cycle would do with a job that is not submitted."""
    snapshot = take_snapshot(now, candidate=job)
    plan = plan_cycle(snapshot)
    if CANDIDATE in plan.waits:
        return Forecast(
            job.partition.name, [], plan.waits[CANDIDATE], list(plan.waits).index(CANDIDATE)
        )
    starts = with_search(with_deadline(snapshot), plan).starts
    start = next(start for start in starts if start.job.id == CANDIDATE)
    nodes = snapshot.capacity.inventory.nodes
    placements = [
        TaskPlace(task, nodes[node].name, [nodes[node].gpus[bay].index for bay in bays])
        for task, (node, bays) in zip(task_names(start.ask.shape), start.slots, strict=True)
    ]
    return Forecast(job.partition.name, placements, None, 0)
