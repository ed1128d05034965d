"""The scheduling cycle with no database and no clock, from one event to the next."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from cluster.algorithms.oversubscribe import CoreUse
from cluster.engines.protocol import Launch, Outcome
from cluster.engines.simulated import SimulatedEngine
from scheduling.algorithms.jobs.billing import Rates, rates_of
from scheduling.algorithms.jobs.lifecycle import Event, State, advance, allows
from scheduling.algorithms.jobs.tasks import RunningJob, Totals
from scheduling.algorithms.limits import SiteLimits
from scheduling.algorithms.placement.fragmentation import RECENT_JOBS, TaskMix, typical_tasks
from scheduling.algorithms.placement.search import is_searched, with_cores, with_search
from scheduling.algorithms.planner import MAX_STARTS, Cycle
from scheduling.algorithms.rows.membership import StoredRows, pauses, rows_of
from scheduling.algorithms.rows.time_slices import SliceState
from scheduling.algorithms.snapshot import Eviction, Plan, Queue, Reservation, Snapshot, Start
from scheduling.simulator.arrivals import Arrivals
from scheduling.simulator.pending import PendingQueue
from scheduling.simulator.running import RunningSet
from scheduling.simulator.site import Site
from scheduling.simulator.usage import Meter, UsageAccounts

ANY_AMOUNT: Final = 2**62
NO_QUEUE: Final = Queue._make([np.zeros(0)] * len(Queue._fields))


@dataclass(slots=True)
class ReplayedRun:
    """One run."""

    start: Start
    rates: Rates
    started_at: float
    meter: Meter
    ended_at: float = math.inf


@dataclass
class Replayed:
    runs: list[ReplayedRun] = field(default_factory=list)
    states: dict[int, State] = field(default_factory=dict)
    preemptions: int = 0


class Replay:
    def __init__(self, site: Site, arrivals: Arrivals) -> None:
        self.site, self.arrivals, self.result = site, arrivals, Replayed()
        self.jobs, self.ended = list(arrivals.jobs), 0
        self.now = self.jobs[0].submitted_at if self.jobs else 0
        self.running = RunningSet(site.inventory)
        self._accounts = UsageAccounts(arrivals.standing, site.half_life_s, self.now)
        self._engine = SimulatedEngine()
        self._policy = Snapshot(
            now=self.now,
            capacity=self.running.capacity,
            waiting=self.jobs,
            fairshare=np.zeros(0),
            shapes=arrivals.shapes,
            partitions=site.partitions,
            weights=site.weights,
            max_age_s=site.max_age_s,
            tuning=site.tuning,
            max_starts=MAX_STARTS,
            max_reservations=site.max_reservations,
            backfills=site.backfills,
            explains=False,
            slice_s=site.slice_s,
            preempt_by=site.preempt_by,
            limits=SiteLimits(arrivals.standing.tree, site.qos),
        )
        position = arrivals.standing.tree.position
        self._positions = np.array([position[job.association] for job in self.jobs], dtype=np.int64)
        self._pending = PendingQueue(self._policy, self._positions)
        self._billing = {key: site.billing_in(key) for key in site.partitions}
        rules = site.partitions.values()
        self._shares_cores = any(
            own.oversubscribe.use_for(CoreUse.SHARING) is CoreUse.SHARING for own in rules
        )
        modes = {own.preempt_mode for own in rules}
        modes |= {own.preempt_mode for own in site.qos.values()}
        self._preempts = site.preempt_by != "off" and bool(modes - {"off", ""})
        self._defrags = any(own.strategy == "defrag" for own in rules)
        self._recent: deque[int] = deque(maxlen=RECENT_JOBS)
        self._arrived = 0
        self._charge_at = self.now + site.period_s
        self._wake_at = math.inf
        self._rows: dict[int, StoredRows] = {}
        self._turns: dict[int, SliceState] = {}
        self._reservations: dict[int, Reservation] = {}
        self._spent: Counter[tuple[int, int | None]] = Counter()

    def run(
        self, watch: Callable[["Replay", float], None] = lambda replay, until: None
    ) -> Replayed:
        """`watch` sees each state, and the moment until which it holds."""
        while (at := self._next_moment()) < math.inf:
            watch(self, at)
            self._step(at)
        return self.result

    def _next_moment(self) -> float:
        arrival = (
            self.jobs[self._arrived].submitted_at if self._arrived < len(self.jobs) else math.inf
        )
        at = min(arrival, self._engine.next_ending(), self._wake_at)
        # New ranks matter only to jobs that wait, and only while something is still to happen.
        return min(at, self._charge_at) if self._pending and at < math.inf else at

    def _step(self, now: float) -> None:
        period_s, self.now = self.site.period_s, now
        if self._charge_at < now:
            missed = (
                self._charge_at + (math.ceil((now - self._charge_at) / period_s) - 1) * period_s
            )
            self._accounts.charge(missed)
            self._charge_at = missed + period_s
        for ending in self._engine.endings(now):
            self._engine.forget(ending.run_id)
            self._end(self.result.runs[ending.run_id - 1], ending.outcome)
        if self._charge_at <= now:
            self._accounts.charge(now)
            self._charge_at = now + period_s
        while self._arrived < len(self.jobs) and self.jobs[self._arrived].submitted_at <= now:
            job, self._arrived = self.jobs[self._arrived], self._arrived + 1
            self.result.states[job.id] = State.PENDING
            self._recent.appendleft(job.shape)
            self._pending.add(job)
        if now >= self._wake_at:
            self._pending.unsettle()
        while self._cycle():
            self._pending.unsettle()

    def _cycle(self) -> bool:
        """True if another must follow at once."""
        slice_ends, has_more = self._update_suspensions(), False
        if self._pending:
            order = self._pending.in_order(self._accounts.fairshare, self.now)
            if not self._pending.is_settled(order, free := self._free()):
                cycle = Cycle(snapshot := self._snapshot())
                self._pending.present(cycle, order, free)
                plan = cycle.finish(NO_QUEUE)
                has_more = self._commit(snapshot, plan)
                if any(start.suspends or start.use is CoreUse.SHARING for start in plan.starts):
                    slice_ends = self._update_suspensions()
        else:
            self._reservations = {}
        promised = [own.at for own in self._reservations.values() if own.is_estimate]
        self._wake_at = min((at for at in slice_ends + promised if at > self.now), default=math.inf)
        return has_more

    def _free(self) -> Totals | None:
        if self._preempts:
            return None
        free = self.running.free
        return free._replace(cpus=ANY_AMOUNT) if self._shares_cores else free

    def _snapshot(self) -> Snapshot:
        """The line presents the waiting jobs itself."""
        site, runs = self.site, list(self.running.runs.values())
        return replace(
            self._policy,
            now=self.now,
            capacity=self.running.capacity,
            waiting=(),
            shapes=self._pending.shapes,
            tuning=replace(site.tuning, typical_tasks=self._mix())
            if self._defrags
            else site.tuning,
            running=runs,
            rows=rows_of(
                site.inventory,
                runs,
                site.partitions,
                self._rows,
                repack=site.repack,
                preempt_by=site.preempt_by,
            )
            if self._shares_cores
            else {},
            spent_gpu_milli_s=self._spent,
            reservations=self._reservations,
        )

    def _mix(self) -> TaskMix:
        counts, shapes = Counter(self._recent), self.arrivals.shapes
        return typical_tasks(
            own._replace(size=own.size * count)
            for key, count in counts.items()
            for own in shapes[key]
        )

    def _commit(self, snapshot: Snapshot, plan: Plan) -> bool:
        self._reservations = plan.reservations
        self._rows = {
            key: StoredRows(rows.jobs(), rows.is_dirty) for key, rows in plan.rows.items()
        }
        self._turns = {key: self._turns.get(key, SliceState()) for key in plan.rows}
        self._start([start for start in plan.starts if not is_searched(start)])
        searched = list(filter(is_searched, with_search(snapshot, plan).starts))
        self._start(
            with_cores(searched, self.site.inventory, self.running.busy) if searched else []
        )
        for eviction in plan.evictions:
            self._evict(eviction)
        return bool(searched) or len(plan.starts) == MAX_STARTS

    def _start(self, starts: Sequence[Start]) -> None:
        for start in starts:
            job, rates = start.job, rates_of(start, self._billing[start.job.partition])
            meter = self._accounts.open(job.association, rates.billing_rate, self.now)
            self.result.runs.append(ReplayedRun(start, rates, self.now, meter))
            key, duration_s = len(self.result.runs), self.arrivals.traced[job.id - 1].duration_s
            self._engine.launch(Launch(key, job.id, self.now, job.limit_s, "", duration_s, ()))
            self.running.add(_as_running(key, start, self.now))
            self.jobs[job.id - 1] = job._replace(attempts=job.attempts + 1)
            self._advance(job.id, Event.START)
            self.result.preemptions += len(start.suspends)
            for victim in start.suspends:
                self.running.change(
                    victim, displaced_by=(*self.running.runs[victim].displaced_by, job.id)
                )

    def _evict(self, eviction: Eviction) -> None:
        if allows(self.result.states[eviction.job], Event.EVICT):
            self._advance(eviction.job, Event.CANCEL if eviction.is_cancelled else Event.EVICT)
            self.running.change(eviction.job, stop_by=self.now + eviction.grace_s)
            self._engine.stop(self.running.runs[eviction.job].id, self.now + eviction.grace_s)
            self.result.preemptions += 1

    def _end(self, played: ReplayedRun, outcome: Outcome) -> None:
        job = played.start.job
        played.ended_at = played.meter.until = self.now
        self.running.remove(job.id)
        if self._policy.limits.of(job.association, job.qos):
            self._spent[job.association, job.qos] += round(
                played.rates.gpu_milli * (self.now - played.started_at)
            )
        self._pending.unsettle()
        if self._advance(job.id, outcome) is State.PENDING:
            self._pending.add(job)
        else:
            self.ended += 1

    def _update_suspensions(self) -> list[float]:
        if not (self._shares_cores or self._preempts):
            return []
        runs = list(self.running.runs.values())
        self._turns, _, switching = pauses(
            self.site.inventory, runs, self._turns, self.now, self.site.slice_s
        )
        if switching:
            self._accounts.charge(self.now)
            self._pending.unsettle()
        for run in switching:
            self._switch(run)
        for run in runs:
            if (
                run.stop_by is None
                and (live := tuple(filter(self.running.runs.get, run.displaced_by)))
                != run.displaced_by
            ):
                self.running.change(run.job, displaced_by=live)
        return [own.ends_at for own in self._turns.values() if own.ends_at]

    def _switch(self, run: RunningJob) -> None:
        played, suspends = self.result.runs[run.id - 1], run.suspended_at is None
        self._advance(run.job, Event.SUSPEND if suspends else Event.RESUME)
        suspended_s = self.now - run.started_at - run.active_s(self.now)
        self.running.change(
            run.job, suspended_at=self.now if suspends else None, suspended_s=suspended_s
        )
        played.meter.rate = played.rates.suspended_rate if suspends else played.rates.billing_rate
        (self._engine.suspend if suspends else self._engine.resume)(run.id, self.now)

    def _advance(self, job: int, event: Event | Outcome) -> State:
        self.result.states[job] = advance(self.result.states[job], event)
        return self.result.states[job]


def _as_running(key: int, start: Start, now: float) -> RunningJob:
    job = start.job
    return RunningJob(
        id=key,
        job=job.id,
        name="",
        user="",
        association=job.association,
        account="",
        partition=job.partition,
        qos=job.qos,
        limit_s=job.limit_s,
        shape=start.constrained.shape,
        placements=start.placements,
        cores=list(start.cores),
        use=start.use,
        started_at=now,
    )
