"""Snapshot in, plan out. The live loop, dry runs, previews and advice all call this."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Final, NamedTuple

from cluster.algorithms.inventory import Mask
from cluster.algorithms.oversubscribe import CoreUse
from fairshare.algorithms.limits import Measure
from scheduling.algorithms import reasons
from scheduling.algorithms.admission import why_barred
from scheduling.algorithms.cluster_state import Floor
from scheduling.algorithms.host_classes.classes import Fence
from scheduling.algorithms.host_classes.gate import ClassGate
from scheduling.algorithms.jobs.tasks import Shape, Totals, totals
from scheduling.algorithms.limits import Cap, Ledger, claims_on
from scheduling.algorithms.placement.search import is_searched
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.placement.strategies.base import Ask, ask_for
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.preemption.pins import pinned_ask
from scheduling.algorithms.preemption.preemptor import RoomMaker
from scheduling.algorithms.priority import queue_order
from scheduling.algorithms.resources.timeline import NEVER
from scheduling.algorithms.snapshot import (
    UNLIMITED_MS,
    Need,
    Plan,
    Queue,
    Reason,
    Reservation,
    Snapshot,
    Spot,
    Start,
    WaitingJob,
)

# So that storing one cycle's plan stays short. The next follows at once.
MAX_STARTS: Final = 1000
# So that one user's long line behind a limit does not use up everyone's estimates.
RESERVATIONS_PER_LIMIT: Final = 20
# Placements tried for each reservation allowed, over the whole cycle.
ATTEMPTS_PER_RESERVATION: Final = 8

Claims = Sequence[tuple[Cap, int]]


class Demand(NamedTuple):
    """Jobs with the same one share their fit tests and their reason."""

    shape: int
    partition: int
    use: CoreUse
    fence: Fence | None


def plan_cycle(snapshot: Snapshot) -> Plan:
    """Which jobs start and where, which make way, and why and until when the others wait."""
    order, queue = queue_order(snapshot)
    cycle = Cycle(snapshot)
    for position in order.tolist():
        cycle.consider(snapshot.waiting[position])
    return cycle.finish(queue)


class Cycle:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.inventory = snapshot.capacity.inventory
        self.floor = Floor(snapshot)
        self.ledger = Ledger()
        self.starts: list[Start] = []
        self.reservations: dict[int, Reservation] = {}
        self.waiting: dict[int, Reason | Demand] = {}
        self._best_fit = BestFit(snapshot.tuning)
        self._room_maker = RoomMaker(self.floor, self._best_fit)
        self._placers = {
            name: self._best_fit if strategy.searches else strategy(snapshot.tuning)
            for name, strategy in STRATEGIES.items()
        }
        special = {pin.node for pin in snapshot.pins.values() if pin.node is not None}
        self._withheld = self.inventory.named(self.inventory.names[node] for node in special)
        self._totals = {key: totals(shape) for key, shape in snapshot.shapes.items()}
        self._demands: dict[Hashable, Demand] = {}
        self._gate = snapshot.classes and ClassGate(snapshot, snapshot.classes)
        self._asks: dict[Demand, Ask] = {}
        # Room only shrinks during a cycle, so a failure holds for the jobs that follow.
        self._fails_from: dict[Demand, int] = {}
        self._held_up: set[int] = set()
        self._never_fits: set[Demand] = set()
        self._reserved_behind: Counter[Hashable] = Counter()
        self._attempts_left = snapshot.max_reservations * ATTEMPTS_PER_RESERVATION
        self._count_what_runs()

    def consider(self, job: WaitingJob) -> None:
        if job.id in self.floor.holders:
            self.waiting[job.id] = reasons.SEARCHING
        elif cause := self.why_barred(job, self._totals[job.shape]):
            self.waiting[job.id] = cause
        elif job.partition in self._held_up:
            self.waiting[job.id] = reasons.BEHIND
        elif cause_or_demand := self._start_or_reserve(job):
            self.waiting[job.id] = cause_or_demand
            if not self.snapshot.backfills and isinstance(cause_or_demand, Demand):
                self._held_up.add(job.partition)

    def finish(self, queue: Queue) -> Plan:
        waits = (
            self._reasons()
            if self.snapshot.explains
            else dict.fromkeys(self.waiting, reasons.NEXT_CYCLE)
        )
        left = self.floor.capacity.copy()
        searched = [start.job.id for start in self.starts if is_searched(start)]
        return Plan(
            queue=queue,
            starts=self.starts,
            evictions=self._room_maker.evictions,
            waits=waits,
            reservations=self.reservations,
            rows=self.floor.shared.rows,
            capacity=left,
            search_room=self.floor.room_for_search(searched) if searched else None,
            slots_in_use=self._gate.window.used if self._gate else {},
        )

    def _reasons(self) -> dict[int, Reason]:
        """They describe what is left after all the starts, as the pages will show it."""
        explainer = reasons.Explainer(self.floor, self._best_fit, self._withheld)
        why = {
            demand: self._why_waiting(explainer, demand)
            for demand in {cause for cause in self.waiting.values() if isinstance(cause, Demand)}
        }
        return {key: why[c] if isinstance(c, Demand) else c for key, c in self.waiting.items()}

    def why_barred(self, job: WaitingJob, total: Totals) -> Reason | None:
        """It is held back, the rules have changed since it came, or it is only being tried out."""
        snapshot, pin = self.snapshot, self.snapshot.pins.get(job.id)
        if block := snapshot.blocked.get(job.id) or snapshot.blocked.get(job.family):
            return block
        if pin and pin.node is None and pin.is_required and not pin.misfit:
            return reasons.no_special_node(pin)
        cause = (pin and pin.misfit) or why_barred(
            snapshot.caps, snapshot.partitions[job.partition], job, total
        )
        return Reason("cannot_run", f"Cannot run now: it {cause}.") if cause else None

    def options(self, job: WaitingJob, shape: Shape) -> Sequence[WaitingJob]:
        """The job itself or, if it is typed, a copy for each set of classes to try."""
        if not (job.class_type and self._gate):
            return (job,)
        return [job._replace(fence=fence) for fence in self._gate.fences(job, shape)]

    def need_of(self, job: WaitingJob, shape: Shape | None = None) -> Need:
        """With another shape in place of the job's own, if one is given."""
        demand, pin = self._demand(job), self.snapshot.pins.get(job.id)
        if pin and pin.node is not None:
            own = shape or self.snapshot.shapes[job.shape]
            ask = pinned_ask(self.inventory, own, pin, self._ordinary(demand))
            ask = Ask(own, tuple(mask & self._within(demand) for mask in ask.allowed))
        elif shape:
            ask = ask_for(self.inventory, shape, self._ordinary(demand))
        else:
            ask = self._ask(demand)
        duration = self.snapshot.duration(job.limit_s, job.partition, demand.use)
        return Need(job.id, job.partition, ask, duration, demand.use)

    def claims_of(self, job: WaitingJob, total: Totals) -> Claims:
        caps = self.snapshot.caps.of(job.association, job.qos)
        return claims_on(caps, total, job.limit_s) if caps else ()

    def earliest(self, need: Need, claims: Claims, earlier: Spot | None = None) -> Spot | None:
        """The first moment at which both the nodes and the limits have room."""
        after, _ = self.ledger.first_room(claims, need.duration, 0)
        while after < NEVER and (spot := self.floor.earliest(need, self._best_fit, after, earlier)):
            after, _ = self.ledger.first_room(claims, need.duration, spot.at)
            if after == spot.at:
                return spot
        return None

    def _start_or_reserve(self, job: WaitingJob) -> Reason | Demand | None:
        claims = self.claims_of(job, self._totals[job.shape])
        if len(self.starts) == self.snapshot.max_starts:
            demand = self._demand(job)
            return demand if demand in self._fails_from else reasons.NEXT_CYCLE
        if claims and (cap := self.blocking_cap(job, claims)):
            reason = reasons.at_limit(cap, self.ledger.tally(cap).now)
            if self._reserved_behind[cap.pool] < RESERVATIONS_PER_LIMIT and not job.class_type:
                self._reserved_behind[cap.pool] += 1
                self._reserve([job], claims)
            return reason
        if not (job.class_type and self._gate):
            return self._find_room((job,), claims)

        if refusal := self._gate.why_refused(job):
            return refusal
        if not (options := self.options(job, self.snapshot.shapes[job.shape])):
            return reasons.no_class(job.class_type)
        if cause := self._find_room(options, claims):
            self._gate.keep_waiting(job)
        return cause

    def _find_room(self, options: Sequence[WaitingJob], claims: Claims) -> Reason | Demand | None:
        pin = self.snapshot.pins.get(options[0].id)
        is_pinned = pin is not None and pin.node is not None
        for job in options:
            demand = self._demand(job)
            duration = self.snapshot.duration(job.limit_s, job.partition, demand.use)
            if is_pinned or duration < self._fails_from.get(demand, NEVER):
                if self._start(job, claims):
                    return None
                if not is_pinned:
                    self._fails_from[demand] = duration
        reason = None
        for job in options:
            if is_pinned or self._room_maker.may_preempt(job, self._demand(job)):
                need = self.need_of(job)
                spot, reason, suspends = self._room_maker.for_job(job, need, self._demand(job))
                if spot and spot.at == 0:
                    self._occupy(job, need, claims, spot, "bestfit", suspends)
                    return None
                if spot:
                    self._promise(job, need, claims, spot)
                    return reason
        soonest = self._reserve(options, claims)
        return reason or self._demand(soonest)

    def blocking_cap(self, job: WaitingJob, claims: Claims) -> Cap | None:
        duration = self.snapshot.duration(job.limit_s, job.partition, self._demand(job).use)
        return self.ledger.full_now(claims) or self.ledger.first_room(claims, duration, 0)[1]

    def _start(self, job: WaitingJob, claims: Claims) -> bool:
        need, strategy = self.need_of(job), self.snapshot.partitions[job.partition].strategy
        placer, earlier = self._placers[strategy], self._earlier(job)
        spot = None
        if earlier and earlier.at == 0 and isinstance(placer, BestFit):
            spot = self.floor.keep(need, 0, earlier.slots)
        spot = spot or self.floor.attempt(need, placer)
        # Group by group, a strategy may miss the only arrangement that fits.
        if not spot and len(need.ask.shape) > 1 and not isinstance(placer, BestFit):
            strategy, spot = "bestfit", self.floor.attempt(need, self._best_fit)
        if spot:
            self._occupy(job, need, claims, spot, strategy)
        return spot is not None

    def _occupy(
        self,
        job: WaitingJob,
        need: Need,
        claims: Claims,
        spot: Spot,
        strategy: str,
        suspends: tuple[int, ...] = (),
    ) -> None:
        self.floor.occupy(need, spot)
        self.ledger.add(job.id, claims, 0, need.duration)
        if job.fence and self._gate:
            self._gate.placed(job, spot.slots)
        self.starts.append(
            Start(job, need.ask, spot.slots, spot.cores, need.use, strategy, suspends)
        )

    def _reserve(self, options: Sequence[WaitingJob], claims: Claims) -> WaitingJob:
        """Returns the option that can start first."""
        if len(self.reservations) >= self.snapshot.max_reservations or self._attempts_left <= 0:
            return options[0]
        found, attempts = [], self.floor.attempts
        for job in options:
            if self._demand(job) in self._never_fits and job.id not in self.snapshot.pins:
                continue
            need = self.need_of(job)
            if spot := self.earliest(need, claims, self._earlier(job)):
                found.append((job, need, spot))
            elif not claims and job.id not in self.snapshot.pins:
                self._never_fits.add(self._demand(job))
        self._attempts_left -= self.floor.attempts - attempts
        if not found:
            return options[0]
        job, need, spot = min(found, key=lambda option: option[2].at)
        self._promise(job, need, claims, spot)
        return job

    def _promise(self, job: WaitingJob, need: Need, claims: Claims, spot: Spot) -> None:
        if job.fence and self._gate:
            self._gate.placed(job, spot.slots)
        self.floor.reserve(need, spot)
        self.ledger.add(need.job, claims, spot.at, spot.at + need.duration)
        at = self.snapshot.now + spot.at / 1000
        self.reservations[need.job] = Reservation(at, spot.slots, spot.at < UNLIMITED_MS // 2)

    def _earlier(self, job: WaitingJob) -> Spot | None:
        before = self.snapshot.reservations.get(job.id)
        if not before or not before.is_estimate:
            return None
        return Spot(max(0, self.snapshot.ms(before.at)), before.slots)

    def _count_what_runs(self) -> None:
        snapshot = self.snapshot
        for (association, qos), spent in snapshot.spent_gpu_milli_s.items():
            caps = snapshot.caps.of(association, qos)
            budgets = [cap for cap in caps if cap.limit.measure is Measure.GPU_MILLI_S]
            self.ledger.add(0, [(cap, round(spent)) for cap in budgets], 0, NEVER)
        for run in snapshot.running:
            if caps := snapshot.caps.of(run.association, run.qos):
                claims = claims_on(
                    caps, totals(run.shape), run.limit_s or run.active_s(snapshot.now)
                )
                self.ledger.add(run.job, claims, 0, snapshot.end_of(run))
        for start in snapshot.searching:
            if self.floor.retake(start):
                held = self.claims_of(start.job, totals(start.ask.shape))
                self.ledger.add(start.job.id, held, 0, self.floor.holders[start.job.id].end)

    def _demand(self, job: WaitingJob) -> Demand:
        if (key := (job.shape, job.partition, job.asked_use, job.fence)) not in self._demands:
            use = self.snapshot.partitions[job.partition].oversubscribe.use_for(job.asked_use)
            self._demands[key] = Demand(job.shape, job.partition, use, job.fence)
        return self._demands[key]

    def _ask(self, demand: Demand) -> Ask:
        if demand not in self._asks:
            shape, nodes = self.snapshot.shapes[demand.shape], self._ordinary(demand)
            self._asks[demand] = ask_for(self.inventory, shape, nodes)
        return self._asks[demand]

    def _ordinary(self, demand: Demand) -> Mask:
        return self._within(demand) & self.inventory.is_up & ~self._withheld

    def _within(self, demand: Demand) -> Mask:
        members = self.inventory.in_partition(self.snapshot.partitions[demand.partition].name)
        if demand.fence and self._gate:
            return members & self._gate.classes.mask(demand.fence)
        return members

    def _why_waiting(self, explainer: reasons.Explainer, demand: Demand) -> Reason:
        need = Need(0, demand.partition, self._ask(demand), 0, demand.use)
        code, text = explainer.why_waiting(need, self._within(demand))
        return Reason(
            code, text + (self._gate.about(demand.fence) if demand.fence and self._gate else "")
        )
