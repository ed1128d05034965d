"""Snapshot in, plan out. The live loop, dry runs, previews and advice all call this."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Final, NamedTuple

from cluster.algorithms.inventory import Mask
from cluster.algorithms.oversubscribe import CoreUse
from fairshare.algorithms.limits import Measure
from scheduling.algorithms import reasons
from scheduling.algorithms.admission import why_barred
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.host_classes.classes import ClassConstraint
from scheduling.algorithms.host_classes.gate import ClassGate
from scheduling.algorithms.jobs.tasks import Shape, Totals, totals
from scheduling.algorithms.limits import AppliedLimit, LimitUsage, claims_on
from scheduling.algorithms.placement.search import is_searched
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.placement.strategies.base import ConstrainedShape, constrain
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.preemption.pins import constrain_pinned
from scheduling.algorithms.preemption.preemptor import Preemptor
from scheduling.algorithms.priority import queue_order
from scheduling.algorithms.resources.timeline import NEVER
from scheduling.algorithms.snapshot import (
    UNLIMITED_MS,
    Candidate,
    PlacementRequest,
    Plan,
    Queue,
    Reason,
    Reservation,
    Snapshot,
    Start,
    WaitingJob,
)

# So that storing one cycle's plan stays short. The next follows at once.
MAX_STARTS: Final = 1000
# So that one user's long line behind a limit does not use up everyone's estimates.
RESERVATIONS_PER_LIMIT: Final = 20
# Placements tried for each reservation allowed, over the whole cycle.
ATTEMPTS_PER_RESERVATION: Final = 8

Claims = Sequence[tuple[AppliedLimit, int]]


class EquivalenceClass(NamedTuple):
    """Jobs with the same one share their fit tests and their reason."""

    shape: int
    partition: int
    use: CoreUse
    class_constraint: ClassConstraint | None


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
        self.state = ClusterState(snapshot)
        self.limit_usage = LimitUsage()
        self.starts: list[Start] = []
        self.reservations: dict[int, Reservation] = {}
        self.waiting: dict[int, Reason | EquivalenceClass] = {}
        self._best_fit = BestFit(snapshot.tuning)
        self._preemptor = Preemptor(self.state, self._best_fit)
        self._placers = {
            name: self._best_fit if strategy.searches else strategy(snapshot.tuning)
            for name, strategy in STRATEGIES.items()
        }
        special = {pin.node for pin in snapshot.pins.values() if pin.node is not None}
        self._withheld = self.inventory.named(self.inventory.names[node] for node in special)
        self._totals = {key: totals(shape) for key, shape in snapshot.shapes.items()}
        self._equivalence_classes: dict[Hashable, EquivalenceClass] = {}
        self._gate = snapshot.classes and ClassGate(snapshot, snapshot.classes)
        self._constrained_shapes: dict[EquivalenceClass, ConstrainedShape] = {}
        # Room only shrinks during a cycle, so a failure holds for the jobs that follow.
        self._fails_from: dict[EquivalenceClass, int] = {}
        self._held_up: set[int] = set()
        self._never_fits: set[EquivalenceClass] = set()
        self._reserved_behind: Counter[Hashable] = Counter()
        self._attempts_left = snapshot.max_reservations * ATTEMPTS_PER_RESERVATION
        self._count_what_runs()

    def consider(self, job: WaitingJob) -> None:
        if job.id in self.state.occupants:
            self.waiting[job.id] = reasons.SEARCHING
        elif cause := self.why_barred(job, self._totals[job.shape]):
            self.waiting[job.id] = cause
        elif job.partition in self._held_up:
            self.waiting[job.id] = reasons.BEHIND
        elif cause_or_demand := self._start_or_reserve(job):
            self.waiting[job.id] = cause_or_demand
            if not self.snapshot.backfills and isinstance(cause_or_demand, EquivalenceClass):
                self._held_up.add(job.partition)

    def finish(self, queue: Queue) -> Plan:
        waits = (
            self._reasons()
            if self.snapshot.explains
            else dict.fromkeys(self.waiting, reasons.NEXT_CYCLE)
        )
        left = self.state.capacity.copy()
        searched = [start.job.id for start in self.starts if is_searched(start)]
        return Plan(
            queue=queue,
            starts=self.starts,
            evictions=self._preemptor.evictions,
            waits=waits,
            reservations=self.reservations,
            rows=self.state.shared.rows,
            capacity=left,
            search_room=self.state.room_for_search(searched) if searched else None,
            slots_in_use=self._gate.window.used if self._gate else {},
        )

    def _reasons(self) -> dict[int, Reason]:
        """They describe what is left after all the starts, as the pages will show it."""
        explainer = reasons.Explainer(self.state, self._best_fit, self._withheld)
        why = {
            equivalence: self._why_waiting(explainer, equivalence)
            for equivalence in {
                cause for cause in self.waiting.values() if isinstance(cause, EquivalenceClass)
            }
        }
        return {
            key: why[c] if isinstance(c, EquivalenceClass) else c for key, c in self.waiting.items()
        }

    def why_barred(self, job: WaitingJob, total: Totals) -> Reason | None:
        """It is held back, the rules have changed since it came, or it is only being tried out."""
        snapshot, pin = self.snapshot, self.snapshot.pins.get(job.id)
        if block := snapshot.blocked.get(job.id) or snapshot.blocked.get(job.parent):
            return block
        if pin and pin.node is None and pin.is_required and not pin.misfit:
            return reasons.no_special_node(pin)
        cause = (pin and pin.misfit) or why_barred(
            snapshot.limits, snapshot.partitions[job.partition], job, total
        )
        return Reason("cannot_run", f"Cannot run now: it {cause}.") if cause else None

    def options(self, job: WaitingJob, shape: Shape) -> Sequence[WaitingJob]:
        """The job itself or, if it is typed, a copy for each set of classes to try."""
        if not (job.class_type and self._gate):
            return (job,)
        return [
            job._replace(class_constraint=class_constraint)
            for class_constraint in self._gate.class_constraints(job, shape)
        ]

    def request_of(self, job: WaitingJob, shape: Shape | None = None) -> PlacementRequest:
        """With another shape in place of the job's own, if one is given."""
        equivalence, pin = self._equivalence_class(job), self.snapshot.pins.get(job.id)
        if pin and pin.node is not None:
            own = shape or self.snapshot.shapes[job.shape]
            constrained = constrain_pinned(self.inventory, own, pin, self._ordinary(equivalence))
            constrained = ConstrainedShape(
                own, tuple(mask & self._within(equivalence) for mask in constrained.allowed)
            )
        elif shape:
            constrained = constrain(self.inventory, shape, self._ordinary(equivalence))
        else:
            constrained = self._constrained(equivalence)
        duration = self.snapshot.duration(job.limit_s, job.partition, equivalence.use)
        return PlacementRequest(job.id, job.partition, constrained, duration, equivalence.use)

    def claims_of(self, job: WaitingJob, total: Totals) -> Claims:
        limits = self.snapshot.limits.of(job.association, job.qos)
        return claims_on(limits, total, job.limit_s) if limits else ()

    def earliest(
        self, request: PlacementRequest, claims: Claims, earlier: Candidate | None = None
    ) -> Candidate | None:
        """The first moment at which both the nodes and the limits have room."""
        after, _ = self.limit_usage.first_room(claims, request.duration, 0)
        while after < NEVER and (
            candidate := self.state.earliest(request, self._best_fit, after, earlier)
        ):
            after, _ = self.limit_usage.first_room(claims, request.duration, candidate.at)
            if after == candidate.at:
                return candidate
        return None

    def _start_or_reserve(self, job: WaitingJob) -> Reason | EquivalenceClass | None:
        claims = self.claims_of(job, self._totals[job.shape])
        if len(self.starts) == self.snapshot.max_starts:
            equivalence = self._equivalence_class(job)
            return equivalence if equivalence in self._fails_from else reasons.NEXT_CYCLE
        if claims and (applied := self.blocking_limit(job, claims)):
            reason = reasons.at_limit(applied, self.limit_usage.tally(applied).now)
            if self._reserved_behind[applied.pool] < RESERVATIONS_PER_LIMIT and not job.class_type:
                self._reserved_behind[applied.pool] += 1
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

    def _find_room(
        self, options: Sequence[WaitingJob], claims: Claims
    ) -> Reason | EquivalenceClass | None:
        pin = self.snapshot.pins.get(options[0].id)
        is_pinned = pin is not None and pin.node is not None
        for job in options:
            equivalence = self._equivalence_class(job)
            duration = self.snapshot.duration(job.limit_s, job.partition, equivalence.use)
            if is_pinned or duration < self._fails_from.get(equivalence, NEVER):
                if self._start(job, claims):
                    return None
                if not is_pinned:
                    self._fails_from[equivalence] = duration
        reason = None
        for job in options:
            if is_pinned or self._preemptor.may_preempt(job, self._equivalence_class(job)):
                request = self.request_of(job)
                candidate, reason, suspends = self._preemptor.for_job(
                    job, request, self._equivalence_class(job)
                )
                if candidate and candidate.at == 0:
                    self._occupy(job, request, claims, candidate, "bestfit", suspends)
                    return None
                if candidate:
                    self._promise(job, request, claims, candidate)
                    return reason
        soonest = self._reserve(options, claims)
        return reason or self._equivalence_class(soonest)

    def blocking_limit(self, job: WaitingJob, claims: Claims) -> AppliedLimit | None:
        duration = self.snapshot.duration(
            job.limit_s, job.partition, self._equivalence_class(job).use
        )
        return (
            self.limit_usage.full_now(claims) or self.limit_usage.first_room(claims, duration, 0)[1]
        )

    def _start(self, job: WaitingJob, claims: Claims) -> bool:
        request, strategy = self.request_of(job), self.snapshot.partitions[job.partition].strategy
        placer, earlier = self._placers[strategy], self._earlier(job)
        candidate = None
        if earlier and earlier.at == 0 and isinstance(placer, BestFit):
            candidate = self.state.keep(request, 0, earlier.placements)
        candidate = candidate or self.state.attempt(request, placer)
        # Group by group, a strategy may miss the only arrangement that fits.
        if not candidate and len(request.constrained.shape) > 1 and not isinstance(placer, BestFit):
            strategy, candidate = "bestfit", self.state.attempt(request, self._best_fit)
        if candidate:
            self._occupy(job, request, claims, candidate, strategy)
        return candidate is not None

    def _occupy(
        self,
        job: WaitingJob,
        request: PlacementRequest,
        claims: Claims,
        candidate: Candidate,
        strategy: str,
        suspends: tuple[int, ...] = (),
    ) -> None:
        self.state.occupy(request, candidate)
        self.limit_usage.add(job.id, claims, 0, request.duration)
        if job.class_constraint and self._gate:
            self._gate.placed(job, candidate.placements)
        self.starts.append(
            Start(
                job,
                request.constrained,
                candidate.placements,
                candidate.cores,
                request.use,
                strategy,
                suspends,
            )
        )

    def _reserve(self, options: Sequence[WaitingJob], claims: Claims) -> WaitingJob:
        """Returns the option that can start first."""
        if len(self.reservations) >= self.snapshot.max_reservations or self._attempts_left <= 0:
            return options[0]
        found, attempts = [], self.state.attempts
        for job in options:
            if (
                self._equivalence_class(job) in self._never_fits
                and job.id not in self.snapshot.pins
            ):
                continue
            request = self.request_of(job)
            if candidate := self.earliest(request, claims, self._earlier(job)):
                found.append((job, request, candidate))
            elif not claims and job.id not in self.snapshot.pins:
                self._never_fits.add(self._equivalence_class(job))
        self._attempts_left -= self.state.attempts - attempts
        if not found:
            return options[0]
        job, request, candidate = min(found, key=lambda option: option[2].at)
        self._promise(job, request, claims, candidate)
        return job

    def _promise(
        self, job: WaitingJob, request: PlacementRequest, claims: Claims, candidate: Candidate
    ) -> None:
        if job.class_constraint and self._gate:
            self._gate.placed(job, candidate.placements)
        self.state.reserve(request, candidate)
        self.limit_usage.add(request.job, claims, candidate.at, candidate.at + request.duration)
        at = self.snapshot.now + candidate.at / 1000
        self.reservations[request.job] = Reservation(
            at, candidate.placements, candidate.at < UNLIMITED_MS // 2
        )

    def _earlier(self, job: WaitingJob) -> Candidate | None:
        before = self.snapshot.reservations.get(job.id)
        if not before or not before.is_estimate:
            return None
        return Candidate(max(0, self.snapshot.ms(before.at)), before.placements)

    def _count_what_runs(self) -> None:
        snapshot = self.snapshot
        for (association, qos), spent in snapshot.spent_gpu_milli_s.items():
            limits = snapshot.limits.of(association, qos)
            budgets = [
                applied for applied in limits if applied.limit.measure is Measure.GPU_MILLI_S
            ]
            self.limit_usage.add(0, [(applied, round(spent)) for applied in budgets], 0, NEVER)
        for run in snapshot.running:
            if limits := snapshot.limits.of(run.association, run.qos):
                claims = claims_on(
                    limits, totals(run.shape), run.limit_s or run.active_s(snapshot.now)
                )
                self.limit_usage.add(run.job, claims, 0, snapshot.end_of(run))
        for start in snapshot.searching:
            if self.state.retake(start):
                held = self.claims_of(start.job, totals(start.constrained.shape))
                self.limit_usage.add(start.job.id, held, 0, self.state.occupants[start.job.id].end)

    def _equivalence_class(self, job: WaitingJob) -> EquivalenceClass:
        if (
            key := (job.shape, job.partition, job.asked_use, job.class_constraint)
        ) not in self._equivalence_classes:
            use = self.snapshot.partitions[job.partition].oversubscribe.use_for(job.asked_use)
            self._equivalence_classes[key] = EquivalenceClass(
                job.shape, job.partition, use, job.class_constraint
            )
        return self._equivalence_classes[key]

    def _constrained(self, equivalence: EquivalenceClass) -> ConstrainedShape:
        if equivalence not in self._constrained_shapes:
            shape, nodes = self.snapshot.shapes[equivalence.shape], self._ordinary(equivalence)
            self._constrained_shapes[equivalence] = constrain(self.inventory, shape, nodes)
        return self._constrained_shapes[equivalence]

    def _ordinary(self, equivalence: EquivalenceClass) -> Mask:
        return self._within(equivalence) & self.inventory.is_up & ~self._withheld

    def _within(self, equivalence: EquivalenceClass) -> Mask:
        members = self.inventory.in_partition(self.snapshot.partitions[equivalence.partition].name)
        if equivalence.class_constraint and self._gate:
            return members & self._gate.classes.mask(equivalence.class_constraint)
        return members

    def _why_waiting(self, explainer: reasons.Explainer, equivalence: EquivalenceClass) -> Reason:
        request = PlacementRequest(
            0, equivalence.partition, self._constrained(equivalence), 0, equivalence.use
        )
        code, text = explainer.why_waiting(request, self._within(equivalence))
        return Reason(
            code,
            text
            + (
                self._gate.about(equivalence.class_constraint)
                if equivalence.class_constraint and self._gate
                else ""
            ),
        )
