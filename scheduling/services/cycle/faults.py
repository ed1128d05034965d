"""Holding a job that makes the planner or an engine raise, so that the rest go on."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from django.db import transaction

from cluster.engines.protocol import Ending, Outcome
from live.revisions import bump
from scheduling.algorithms.plan import Plan
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.snapshot import Snapshot
from scheduling.models import JOBS, Job
from scheduling.services.cycle.commit import commit_endings
from scheduling.services.jobs.control import set_hold

log = logging.getLogger(__name__)


class FaultyJobGuard:
    """Keeps the jobs that the planner fails on away from it, for as long as they are held."""

    def __init__(self) -> None:
        self._faulty: set[int] = set()

    def plan(self, snapshot: Snapshot, now: datetime) -> tuple[Snapshot, Plan]:
        """Plan the cycle, and return the snapshot less its faulty jobs along with the plan."""
        self._faulty &= snapshot.blocked.keys()
        while True:
            if self._faulty:
                waiting = enumerate(snapshot.waiting)
                sound = [n for n, job in waiting if (job.parent or job.id) not in self._faulty]
                snapshot = _with_only(snapshot, sound)
            try:
                return snapshot, plan_cycle(snapshot)
            except Exception as error:
                count = _shortest_failing_queue(snapshot)
                if not 0 < count <= len(snapshot.waiting):
                    raise
                culprit = snapshot.waiting[count - 1]
                self._faulty.add(job_id := culprit.parent or culprit.id)
                _hold(job_id, "planner", error, now)


@transaction.atomic
def give_up_run(run_id: int, engine: str, error: Exception, now: datetime) -> None:
    """End a run that its engine cannot start, and hold its job."""
    job = Job.objects.get(runs=run_id)
    commit_endings([Ending(run_id, now.timestamp(), Outcome.NOT_STARTED)])
    _hold(job.parent_id or job.pk, f"{engine} engine", error, now)


@transaction.atomic
def _hold(job_id: int, what_failed: str, error: Exception, now: datetime) -> None:
    log.error("Job %s is held, as the %s failed on it", job_id, what_failed, exc_info=error)
    said = f"{type(error).__name__}: {error}"[:300]
    cause = f"Held, as the {what_failed} failed on it: {said}. Release it to try again."
    # Several members of one job may be given up together.
    if not (job := Job.objects.get(pk=job_id)).hold:
        set_hold(job, cause, None, now)
    bump(JOBS)


def _shortest_failing_queue(snapshot: Snapshot) -> int:
    """Return how many waiting jobs, counted from the first, it takes to make the planner fail."""

    def fails(count: int) -> bool:
        try:
            plan_cycle(_with_only(snapshot, range(count)))
        except Exception:
            return True
        return False

    return bisect_left(range(len(snapshot.waiting) + 1), True, key=fails)


def _with_only(snapshot: Snapshot, positions: Sequence[int]) -> Snapshot:
    """Return the snapshot with only the waiting jobs at these positions."""
    jobs = [snapshot.waiting[position] for position in positions]
    return replace(
        snapshot,
        waiting=jobs,
        fairshare=snapshot.fairshare[list(positions)],
        shapes={job.shape_id: snapshot.shapes[job.shape_id] for job in jobs},
    )
