"""The stored state, as the planner takes it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final, NamedTuple

import numpy as np

from cluster.selectors import Cluster
from fairshare.algorithms.standing import Standing
from fairshare.models import USAGE, Qos
from fairshare.selectors.standing import current_standing
from live.revisions import per_revision
from scheduling.algorithms.fragmentation import Mix, typical_tasks
from scheduling.algorithms.lifecycle import STOPPING, State
from scheduling.algorithms.snapshot import PartitionRules, Snapshot, WaitingJob
from scheduling.algorithms.strategies.base import Tuning
from scheduling.algorithms.tasks import Shape
from scheduling.models import JOBS, RUNS, Job, PartitionStrategy, Policy, PriorityPolicy
from scheduling.selectors.load import current_load, shapes_by_id
from scheduling.selectors.pins import PinRules

CANDIDATE: Final = 2**62
"""The id of a job, and of its shape, that is only being tried out."""

RECENT_JOBS: Final = 5000


class Backlog(NamedTuple):
    jobs: list[WaitingJob]
    shapes: dict[int, Shape]


def take_snapshot(
    now: datetime,
    *,
    standing: Standing | None = None,
    backlog: Backlog | None = None,
    candidate: Job | None = None,
) -> Snapshot:
    """`standing` and `backlog` replace the stored ones, and `candidate` joins the queue."""
    standing = standing or current_standing()
    jobs, shapes = backlog or current_backlog()
    load, policy, priority = current_load(), Policy.current(), PriorityPolicy.current()
    rules = PinRules(standing.tree)
    pins = rules.of_live_jobs()
    if candidate:
        jobs = [*jobs, _as_waiting(candidate, now)]
        shapes = {**shapes, CANDIDATE: candidate.shape.groups}
        if pin := rules.of_job(candidate):
            pins[CANDIDATE] = pin
    return Snapshot(
        now=now.timestamp(),
        capacity=load.capacity,
        waiting=jobs,
        fairshare=standing.fairshare_of(np.array([job.association for job in jobs])),
        shapes=shapes,
        partitions=_partition_rules(load.cluster, policy),
        weights=priority.weights,
        max_age_s=priority.max_age_s,
        tuning=Tuning(policy.distances, policy.search_evaluations, typical_tasks=recent_mix()),
        running=load.runs,
        stopping=frozenset(Job.objects.filter(state__in=STOPPING).values_list("id", flat=True)),
        pins=pins,
    )


@per_revision(JOBS, RUNS, USAGE)
def current_backlog() -> Backlog:
    return backlog_of([State.PENDING])


def backlog_of(states: Sequence[State]) -> Backlog:
    factors = _qos_factors()
    rows = Job.objects.filter(state__in=states).values_list(
        *("id", "shape_id", "partition_id", "submitted_at", "association_id"),
        *("nice", "qos_id", "attempts"),
    )
    jobs = [
        WaitingJob(key, shape, part, at.timestamp(), owner, nice, factors.get(qos, 0), attempts)
        for key, shape, part, at, owner, nice, qos, attempts in rows
    ]
    return Backlog(jobs, shapes_by_id(job.shape for job in jobs))


@per_revision(JOBS)
def recent_mix() -> Mix:
    recent = list(Job.objects.order_by("-id").values_list("shape_id", flat=True)[:RECENT_JOBS])
    shapes = shapes_by_id(recent)
    return typical_tasks(group for key in recent for group in shapes[key])


def _partition_rules(cluster: Cluster, policy: Policy) -> dict[int, PartitionRules]:
    partitions = cluster.partitions.items()
    factors = _fractions_of_largest((key, part.priority_factor) for key, part in partitions)
    own = dict(PartitionStrategy.objects.values_list("partition_id", "strategy"))
    return {
        key: PartitionRules(
            part.name, own.get(key, policy.strategy), part.priority_tier, factors[key]
        )
        for key, part in partitions
    }


def _as_waiting(job: Job, now: datetime) -> WaitingJob:
    return WaitingJob(
        id=CANDIDATE,
        shape=CANDIDATE,
        partition=job.partition_id,
        submitted_at=now.timestamp(),
        association=job.association_id,
        nice=job.nice,
        qos_factor=_qos_factors().get(job.qos_id, 0),
    )


def _qos_factors() -> dict[int | None, float]:
    return _fractions_of_largest(Qos.objects.values_list("id", "priority"))


def _fractions_of_largest(values: Iterable[tuple[int, int]]) -> dict[int | None, float]:
    by_id = dict(values)
    largest = max(by_id.values(), default=0) or 1
    return {key: value / largest for key, value in by_id.items()}
