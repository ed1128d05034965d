"""What stands against giving a running job more time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from scheduling.algorithms.admission import why_barred
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.plan import Plan
from scheduling.algorithms.planner import Planner, plan_cycle
from scheduling.algorithms.snapshot import Snapshot

# Estimates are worked out in milliseconds, from a clock that moves.
TOLERANCE_S: Final = 1


class Delay(NamedTuple):
    """A waiting job whose start would be put off."""

    job: int
    starts_at: float
    would_start_at: float | None
    """None if it would no longer have an estimate."""


class Objections(NamedTuple):
    """What an extension would break. An owner is refused for any, and an admin is only told."""

    breaches: list[str]
    """The limits and maintenance windows that it would pass, each as a sentence."""
    delays: list[Delay]


def objections_to(snapshot: Snapshot, run: RunningJob, limit_s: int) -> Objections:
    """Plan the queue with the run's present limit and with a new one, and compare the two."""
    if run.limit_s is None or limit_s <= run.limit_s:
        return Objections([], [])
    longer = run._replace(limit_s=limit_s)
    before = replace(snapshot, wants_reasons=False)
    after = replace(
        before, running=[longer if one.job == run.job else one for one in before.running]
    )
    starts, later_starts = (_expected_starts(plan_cycle(one), one.now) for one in (before, after))
    delays = [
        Delay(job, starts_at, later_starts.get(job))
        for job, starts_at in starts.items()
        if later_starts.get(job, math.inf) > starts_at + TOLERANCE_S
    ]
    return Objections(list(_breaches(after, longer)), delays)


def _expected_starts(plan: Plan, now: float) -> dict[int, float]:
    reserved = {job: at for job in plan.reservations if (at := plan.estimate(job)) is not None}
    return {start.job.id: now for start in plan.starts} | reserved


def _breaches(snapshot: Snapshot, run: RunningJob) -> Iterator[str]:
    """Yield what the run would pass, in a snapshot where it has its new limit."""
    job = WaitingJob(
        run.job, 0, run.partition, association=run.association, qos=run.qos, limit_s=run.limit_s
    )
    partition, asked = snapshot.partitions[run.partition], totals(run.shape)
    if cause := why_barred(snapshot.limits, partition, job, asked):
        yield f"With that limit it {cause}."
        return
    planner = Planner(snapshot)
    for applied, _ in planner.claims_of(job, asked):
        if (
            applied.is_budget
            and planner.limit_usage.usage_of(applied).used_now > applied.limit.most
        ):
            yield f"It could pass a budget: {applied}."
    for window in snapshot.maintenance:
        if snapshot.may_run_into(run, window):
            yield f"It could run into maintenance: {window.reason}."
