"""The scheduling cycle: observe, charge, snapshot, plan, commit, act."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Final

from django.db import transaction
from django.utils import timezone

from cluster.algorithms.oversubscribe import CoreUse
from cluster.engines.protocol import Engine
from cluster.models import CLASSES, NODES, SLURM
from fairshare.models import TREE, USAGE, SharePolicy
from live.revisions import revision_of
from scheduling.algorithms.placement.search import is_searched
from scheduling.algorithms.planner import MAX_STARTS
from scheduling.algorithms.slurm_reasons import without_slurm_starts
from scheduling.models import JOBS, MIRRORED, POLICY, Run
from scheduling.selectors.launches import launches_after
from scheduling.selectors.snapshot import take_snapshot
from scheduling.services.cycle.commit import (
    commit_evictions,
    commit_starts,
    record_endings,
    store_queue,
)
from scheduling.services.cycle.faults import FaultyJobGuard, hold_if_it_fails, logging_faults
from scheduling.services.cycle.searches import Searches
from scheduling.services.cycle.suspensions import update_suspensions
from scheduling.services.jobs.charging import charge_runs, sample_history
from scheduling.services.jobs.parents import reconcile_parent_jobs, review_verified_jobs
from scheduling.services.jobs.verification import release_from_lost_classes

# Bounds one cycle's transaction, which makes submissions wait while it lasts.
MAX_ENDINGS: Final = 2000


class Scheduler:
    def __init__(
        self,
        new_engines: Callable[[], Mapping[str, Engine]],
        chores: Sequence[Callable[[datetime], None]],
        executor: Executor,
        clock: Callable[[], datetime] = timezone.now,
    ) -> None:
        self._new_engines, self._chores = new_engines, chores
        self.engines = new_engines()
        self.searches = Searches(executor)
        self.clock = clock
        self.is_behind = False
        self._planned_for: tuple[int, ...] | None = None
        self._charged_at: datetime | None = None
        self._period = timedelta()
        self._last_launched = 0
        self._inherited = Run.objects.values_list("id", flat=True).last() or 0
        """Runs up to this one may already be running."""
        self._suspended: dict[int, str] = {}
        self._wake_at = math.inf
        self._guard = FaultyJobGuard()

    def step(self) -> bool:
        """Run one cycle, unless nothing has changed since the last."""
        now = self.clock()
        if self._planned_for is None:
            self._act(now)
        has_news = self._observe(now) | self.searches.commit_finished(now)
        has_news |= now.timestamp() >= self._wake_at
        is_due = self._charged_at is None or abs(now - self._charged_at) >= self._period
        if is_due:
            charge_runs(now)
            for chore in self._chores:
                chore(now)
        revision = revision_of(NODES, JOBS, TREE, USAGE, POLICY, CLASSES, SLURM)
        if not (has_news or self.is_behind or revision != self._planned_for):
            return False
        if not self._planned_for or self._planned_for[0] != revision[0]:
            review_verified_jobs()
            self.engines = {**self._new_engines(), **self.engines}
        # Until the cycle is through, a failure leaves the next step to try it again.
        self._planned_for = None
        self._period = timedelta(seconds=SharePolicy.current().period_s)
        self._plan(now)
        if is_due:
            sample_history(now)
            self._charged_at = now
        self._planned_for = revision
        return True

    def _observe(self, now: datetime) -> bool:
        has_freed = False
        for engine in self.engines.values():
            if endings := engine.endings(now.timestamp())[:MAX_ENDINGS]:
                record_endings(endings)
                for ending in endings:
                    engine.forget(ending.run_id)
                has_freed = True
        return has_freed

    def _plan(self, now: datetime) -> None:
        began = time.monotonic()
        reconcile_parent_jobs(now)
        release_from_lost_classes(now)
        # A job whose turn an ending has brought comes before those that start now.
        slice_ends = update_suspensions(now)
        snapshot = take_snapshot(now)
        self.searches.drop_unless_on(snapshot.capacity.inventory)
        snapshot = replace(snapshot, max_starts=MAX_STARTS, searching=self.searches.held)
        snapshot, plan = self._guard.plan(snapshot, now)
        plan = without_slurm_starts(plan, snapshot)
        with transaction.atomic():
            commit_starts([start for start in plan.starts if not is_searched(start)], snapshot, now)
            commit_evictions(plan.evictions, now)
            store_queue(plan, now, time.monotonic() - began)
            if any(start.suspends or start.use is CoreUse.SHARING for start in plan.starts):
                slice_ends = update_suspensions(now)
        self._act(now)
        self.searches.begin(snapshot, plan)
        promised = [
            own.at for job, own in plan.reservations.items() if job not in snapshot.slurm_waits
        ]
        self._wake_at = min(slice_ends + promised, default=math.inf)
        self.is_behind = len(plan.starts) == MAX_STARTS

    def _act(self, now: datetime) -> None:
        """Pass on to the engines what is committed. At first, that is every run."""
        live = Run.objects.filter(ended_at=None).exclude(engine=MIRRORED)
        suspended = dict(live.filter(suspended_at__isnull=False).values_list("id", "engine"))
        for run_id in suspended.keys() - self._suspended.keys():
            if run_id <= self._last_launched:
                with logging_faults(run_id):
                    self.engines[suspended[run_id]].suspend(run_id, now.timestamp())
        for run_id in self._suspended.keys() - suspended.keys():
            with logging_faults(run_id):
                self.engines[self._suspended[run_id]].resume(run_id, now.timestamp())
        self._suspended = suspended
        for run, prepare in launches_after(self._last_launched):
            with (
                logging_faults(run.pk) if run.pk <= self._inherited else hold_if_it_fails(run, now)
            ):
                self.engines[run.engine].launch(prepare())
            self._last_launched = run.pk
        for run_id, engine, by in live.values_list("id", "engine", "stop_by").exclude(stop_by=None):
            with logging_faults(run_id):
                self.engines[engine].stop(run_id, (by or now).timestamp())
