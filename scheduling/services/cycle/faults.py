"""A job that makes the planner or an engine raise is held, and the rest go on."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from django.db import Error as DatabaseFailure
from django.db import transaction

from cluster.engines.protocol import Ending, Outcome, is_disk_full
from live.revisions import bump
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.snapshot import Plan, Snapshot
from scheduling.models import JOBS, Job, Run
from scheduling.services.cycle.commit import record_endings
from scheduling.services.jobs.control import set_hold

log = logging.getLogger(__name__)


class FaultyJobGuard:
    """Keeps such jobs from the planner for as long as they are held."""

    def __init__(self) -> None:
        self._set_aside: set[int] = set()

    def plan(self, snapshot: Snapshot, now: datetime) -> tuple[Snapshot, Plan]:
        self._set_aside &= snapshot.blocked.keys()
        while True:
            if self._set_aside:
                waiting = enumerate(snapshot.waiting)
                snapshot = _only(
                    snapshot,
                    [at for at, job in waiting if (job.parent or job.id) not in self._set_aside],
                )
            try:
                return snapshot, plan_cycle(snapshot)
            except Exception as error:
                count = _fewest_that_fail(snapshot)
                if not 0 < count <= len(snapshot.waiting):
                    raise
                culprit = snapshot.waiting[count - 1]
                self._set_aside.add(key := culprit.parent or culprit.id)
                _hold(key, "planner", error, now)


@contextmanager
def hold_if_it_fails(run: Run, now: datetime) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _is_everyones(error):
            raise
        with transaction.atomic():
            ending = Ending(run.pk, now.timestamp(), Outcome.NOT_STARTED)
            record_endings([ending])
            _hold(run.job.parent_id or run.job_id, f"{run.engine} engine", error, now)


@contextmanager
def logging_faults(run_id: int) -> Iterator[None]:
    """For a run that may have begun, and so cannot be held."""
    try:
        yield
    except Exception as error:
        if _is_everyones(error):
            raise
        log.exception("The engine failed on run %s", run_id)


def _is_everyones(error: Exception) -> bool:
    return isinstance(error, DatabaseFailure) or is_disk_full(error)


@transaction.atomic
def _hold(job_id: int, culprit: str, error: Exception, now: datetime) -> None:
    log.error("Job %s is held, as the %s failed on it", job_id, culprit, exc_info=error)
    cause = f"Held, as the {culprit} failed on it: {repr(error)[:300]}. Release it to try again."
    set_hold(Job.objects.get(pk=job_id), cause, None, now)
    bump(JOBS)


def _fewest_that_fail(snapshot: Snapshot) -> int:
    """Counted from the first waiting job."""

    def fails(count: int) -> bool:
        try:
            plan_cycle(_only(snapshot, range(count)))
        except Exception:
            return True
        return False

    return bisect_left(range(len(snapshot.waiting) + 1), True, key=fails)


def _only(snapshot: Snapshot, positions: Sequence[int]) -> Snapshot:
    jobs = [snapshot.waiting[at] for at in positions]
    return replace(
        snapshot,
        waiting=jobs,
        fairshare=snapshot.fairshare[list(positions)],
        shapes={job.shape: snapshot.shapes[job.shape] for job in jobs},
    )
