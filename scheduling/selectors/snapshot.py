"""The stored state, as the planner takes it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

import numpy as np
from django.db.models import BigIntegerField
from django.db.models.functions import Coalesce

from cluster.models import NODES
from fairshare.algorithms.standing import Standing
from fairshare.models import TREE
from fairshare.selectors.standing import current_standing, spent_gpu_time
from live.revisions import per_revision, revision_of
from scheduling.algorithms.host_classes.classes import Siblings
from scheduling.algorithms.jobs.dependencies import After, why_blocked
from scheduling.algorithms.jobs.lifecycle import LIVE, State
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement
from scheduling.algorithms.limits import SiteLimits
from scheduling.algorithms.placement.fragmentation import RECENT_JOBS, TaskMix, typical_tasks
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.algorithms.snapshot import Reason, Reservation, Snapshot, WaitingJob
from scheduling.models import (
    JOBS,
    RUNS,
    Dependency,
    Job,
    LastCycle,
    Policy,
    PriorityPolicy,
    QueuePolicy,
)
from scheduling.selectors.classes import current_classes, waiting_siblings
from scheduling.selectors.load import current_load, shapes_by_id
from scheduling.selectors.pins import PinRules
from scheduling.selectors.rows import sharing_rows
from scheduling.selectors.rules import current_limits, maintenance_windows, partition_rules
from scheduling.selectors.slurm import held_back_by_slurm, slurm_waits

DRY_RUN_ID: Final = 2**62
"""The id of a job, and of its shape, that is only being tried out."""


class Backlog(NamedTuple):
    jobs: list[WaitingJob]
    shapes: dict[int, Shape]


def take_snapshot(
    now: datetime,
    *,
    standing: Standing | None = None,
    backlog: Backlog | None = None,
    dry_run: Job | None = None,
) -> Snapshot:
    """`standing` and `backlog` replace the stored ones, and `dry_run` joins the queue."""
    standing = standing or current_standing()
    jobs, shapes = backlog or current_backlog()
    load, policy, priority = current_load(), Policy.current(), PriorityPolicy.current()
    rules = PinRules(standing.tree)
    pins, siblings = rules.of_live_jobs(), waiting_siblings()
    if dry_run:
        jobs = [*jobs, as_waiting(dry_run)]
        shapes = {**shapes, DRY_RUN_ID: dry_run.shape.groups}
        siblings = {**siblings, DRY_RUN_ID: Siblings(dry_run.replicas or 1)}
        if pin := rules.of_job(dry_run):
            pins[DRY_RUN_ID] = pin
    limits, queueing = current_limits(), QueuePolicy.current()
    return Snapshot(
        now=now.timestamp(),
        capacity=load.capacity,
        waiting=jobs,
        fairshare=standing.fairshare_of(np.array([job.association for job in jobs])),
        shapes=shapes,
        partitions=partition_rules(),
        weights=priority.weights,
        max_age_s=priority.max_age_s,
        tuning=Tuning(policy.distances, policy.search_evaluations, typical_tasks=recent_mix()),
        max_reservations=queueing.max_reservations,
        running=load.runs,
        rows=sharing_rows(load, queueing),
        slice_s=queueing.turn_s,
        backfills=queueing.backfills,
        preempt_by=queueing.preempt_by,
        limits=limits if limits.tree is standing.tree else SiteLimits(standing.tree, limits.qos),
        spent_gpu_milli_s=spent_gpu_time(),
        maintenance=[
            window for window in maintenance_windows() if window.ends_at > now.timestamp()
        ],
        reservations=_last_reservations(),
        pins=pins,
        blocked=blocked_jobs() | held_back_by_slurm(),
        slurm_waits=slurm_waits(),
        classes=current_classes(),
        siblings=siblings,
    )


def as_waiting(job: Job) -> WaitingJob:
    """Of a job that is not stored."""
    own: tuple[Any, ...] = (
        job.association_id,
        job.nice,
        job.qos_id,
        0,
        job.time_limit_s,
        job.asked_use,
    )
    own += (job.class_type, 0, DRY_RUN_ID)
    return WaitingJob(DRY_RUN_ID, DRY_RUN_ID, job.partition_id, job.submitted_at.timestamp(), *own)


@per_revision(JOBS, RUNS, TREE)
def current_backlog() -> Backlog:
    return backlog_of([State.PENDING])


def backlog_of(states: Sequence[State]) -> Backlog:
    rows = Job.objects.filter(state__in=states, kind=Job.Kind.PLAIN).values_list(
        *("id", "shape_id", "partition_id", "submitted_at", "association_id"),
        *("nice", "qos_id", "attempts", "time_limit_s", "asked_use", "class_type", "class_number"),
        Coalesce("parent_id", 0, output_field=BigIntegerField()),
    )
    jobs = [WaitingJob._make((*row[:3], row[3].timestamp(), *row[4:], None)) for row in rows]
    return Backlog(jobs, shapes_by_id(job.shape for job in jobs))


@per_revision(JOBS, RUNS)
def blocked_jobs() -> dict[int, Reason]:
    dependencies = defaultdict(list)
    rows = Dependency.objects.filter(job__state=State.PENDING)
    for job, condition, on, state in rows.values_list("job", "condition", "on", "on__state"):
        dependencies[job].append((After(condition, on), state))
    held = Job.objects.filter(state__in=LIVE).exclude(hold="").values_list("id", "hold")
    blocked = {job: why for job, own in dependencies.items() if (why := why_blocked(own))}
    return blocked | {job: Reason("held", text) for job, text in held}


@per_revision(JOBS)
def recent_mix() -> TaskMix:
    recent = list(Job.objects.order_by("-id").values_list("shape_id", flat=True)[:RECENT_JOBS])
    shapes = shapes_by_id(recent)
    return typical_tasks(group for key in recent for group in shapes[key])


def _last_reservations() -> dict[int, Reservation]:
    same_nodes = LastCycle.objects.filter(nodes_revision=revision_of(NODES)[0])
    return {
        job: Reservation(
            at, [TaskPlacement(node, tuple(bays)) for node, bays in placements], is_estimate
        )
        for job, at, placements, is_estimate in same_nodes.values_list(
            "reservations", flat=True
        ).first()
        or ()
    }
