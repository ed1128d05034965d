"""The stored state, as the planner takes it."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np

from fairshare.algorithms.standing import Standing
from fairshare.models import USAGE, Qos
from fairshare.selectors.standing import current_standing
from live.revisions import per_revision
from scheduling.algorithms.lifecycle import State
from scheduling.algorithms.snapshot import PartitionRules, Snapshot, WaitingJob
from scheduling.algorithms.strategies.base import Tuning
from scheduling.algorithms.tasks import Shape
from scheduling.models import JOBS, RUNS, Job, Policy, PriorityPolicy
from scheduling.selectors.load import current_load, shapes_by_id

CANDIDATE = 2**62
"""The id of a job, and of its shape, that is only being tried out."""


class Backlog(NamedTuple):
    jobs: list[WaitingJob]
    shapes: dict[int, Shape]


def fractions_of_largest(values: Iterable[tuple[int, int]]) -> dict[int | None, float]:
    by_id = dict(values)
    largest = max(by_id.values(), default=0) or 1
    return {key: value / largest for key, value in by_id.items()}


def qos_factors() -> dict[int | None, float]:
    return fractions_of_largest(Qos.objects.values_list("id", "priority"))


@per_revision(JOBS, RUNS, USAGE)
def current_backlog() -> Backlog:
    factors = qos_factors()
    rows = Job.objects.filter(state=State.PENDING).values_list(
        *("id", "shape_id", "partition_id", "submitted_at", "association_id"),
        *("nice", "qos_id", "attempts"),
    )
    jobs = [
        WaitingJob(key, shape, part, at.timestamp(), owner, nice, factors.get(qos, 0), attempts)
        for key, shape, part, at, owner, nice, qos, attempts in rows
    ]
    return Backlog(jobs, shapes_by_id(job.shape for job in jobs))


def take_snapshot(
    now: datetime, *, standing: Standing | None = None, candidate: Job | None = None
) -> Snapshot:
    """`standing` replaces the stored shares, and `candidate` joins the queue."""
    standing = standing or current_standing()
    jobs, shapes = current_backlog()
    if candidate:
        jobs = [*jobs, _as_waiting(candidate, now)]
        shapes = {**shapes, CANDIDATE: candidate.shape.groups}
    load, policy, priority = current_load(), Policy.current(), PriorityPolicy.current()
    partitions = load.cluster.partitions
    factors = fractions_of_largest((key, part.priority_factor) for key, part in partitions.items())
    return Snapshot(
        now=now.timestamp(),
        capacity=load.capacity,
        waiting=jobs,
        fairshare=standing.fairshare_of(np.array([job.association for job in jobs])),
        shapes=shapes,
        partitions={
            key: PartitionRules(part.name, policy.strategy, part.priority_tier, factors[key])
            for key, part in partitions.items()
        },
        weights=priority.weights,
        max_age_s=priority.max_age_s,
        tuning=Tuning(policy.distances, policy.search_evaluations),
    )


def _as_waiting(job: Job, now: datetime) -> WaitingJob:
    return WaitingJob(
        id=CANDIDATE,
        shape=CANDIDATE,
        partition=job.partition_id,
        submitted_at=now.timestamp(),
        association=job.association_id,
        nice=job.nice,
        qos_factor=qos_factors().get(job.qos_id, 0),
    )
