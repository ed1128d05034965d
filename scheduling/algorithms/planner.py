"""Snapshot in, plan out. The live loop, dry runs and previews all call this."""

from cluster.algorithms.inventory import Mask
from scheduling.algorithms import reasons
from scheduling.algorithms.admission import ask_for
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.pins import Pin, fewest_victims, pinned_ask
from scheduling.algorithms.priority import queue_order
from scheduling.algorithms.snapshot import Eviction, Plan, Reason, Snapshot, Start, WaitingJob
from scheduling.algorithms.strategies import STRATEGIES
from scheduling.algorithms.strategies.base import Ask
from scheduling.algorithms.strategies.bestfit import BestFit
from scheduling.algorithms.tasks import tasks_of

Demand = tuple[int, int]
"""A shape in a partition. Jobs with the same one share a fit test and a reason."""


def plan_cycle(snapshot: Snapshot) -> Plan:
    """Which jobs start and where, which are evicted, and why each of the others waits."""
    order, queue = queue_order(snapshot)
    cycle = _Cycle(snapshot)
    for position in order.tolist():
        cycle.consider(snapshot.waiting[position])
    return Plan(queue, cycle.starts, cycle.evictions, cycle.waits(), cycle.capacity)


class _Cycle:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.inventory = snapshot.capacity.inventory
        self.capacity = snapshot.capacity.copy()
        self.starts: list[Start] = []
        self.evictions: list[Eviction] = []
        self._waiting: dict[int, Reason | Demand] = {}
        self._blocked: set[Demand] = set()
        self._asks: dict[Demand, Ask] = {}
        self._leaving = set(snapshot.stopping)
        self._searching = {start.job.id for start in snapshot.searching}
        for start in snapshot.searching:
            self.capacity.take_all(tasks_of(start.ask.shape), start.slots)
        special = {pin.node for pin in snapshot.pins.values() if pin.node is not None}
        self._withheld = self.inventory.named(self.inventory.names[node] for node in special)
        self._best_fit = BestFit(snapshot.tuning)
        self._placers = {
            name: self._best_fit if strategy.searches else strategy(snapshot.tuning)
            for name, strategy in STRATEGIES.items()
        }

    def consider(self, job: WaitingJob) -> None:
        demand, pin = (job.shape, job.partition), self.snapshot.pins.get(job.id)
        if job.id in self._searching:
            self._waiting[job.id] = reasons.SEARCHING
        elif len(self.starts) == self.snapshot.max_starts:
            self._waiting[job.id] = demand if demand in self._blocked else reasons.NEXT_CYCLE
        elif pin and pin.node is not None:
            if reason := self._start_pinned(job, pin, pin.node):
                self._waiting[job.id] = reason
        elif pin and pin.is_required:
            self._waiting[job.id] = reasons.no_special_node(pin)
        # Capacity only shrinks during a cycle, so what did not fit earlier still does not.
        elif demand in self._blocked or not self._start(job, self._ask(demand)):
            self._blocked.add(demand)
            self._waiting[job.id] = demand

    def waits(self) -> dict[int, Reason]:
        """Reasons describe what is left after all the starts, as the pages will show it."""
        idle = Capacity(self.inventory)
        shapes, partitions = self.snapshot.shapes, self.snapshot.partitions
        why = {
            (shape, partition): reasons.why_waiting(
                self.capacity, idle, shapes[shape], partitions[partition].name, self._withheld
            )
            for shape, partition in self._blocked
        }
        return {
            key: cause if isinstance(cause, Reason) else why[cause]
            for key, cause in self._waiting.items()
        }

    def _start(self, job: WaitingJob, ask: Ask) -> bool:
        strategy = self.snapshot.partitions[job.partition].strategy
        placer = self._placers[strategy]
        placement = placer.place(self.capacity, [ask])
        # Group by group, a strategy may miss the only arrangement that fits.
        if not placement and len(ask.shape) > 1 and not isinstance(placer, BestFit):
            strategy, placement = "bestfit", self._best_fit.place(self.capacity, [ask])
        if placement:
            self.capacity.take_all(tasks_of(ask.shape), placement.slots[0])
            self.starts.append(Start(job, ask, placement.slots[0], strategy))
        return placement is not None

    def _start_pinned(self, job: WaitingJob, pin: Pin, node: int) -> Reason | None:
        shape, name = self.snapshot.shapes[job.shape], self.inventory.names[node]
        ask = pinned_ask(self.inventory, shape, pin, self._ordinary(job.partition))
        if self._start(job, ask):
            return None

        later, evictable = self.capacity.copy(), []
        for run in self.snapshot.running:
            if run.job in self._leaving:
                later.release_all(tasks_of(run.shape), run.slots)
            elif run.job not in self.snapshot.pins:
                evictable.append(run)
        victims = fewest_victims(later, tuple(filter(pin.covers, shape)), node, evictable)
        if victims is None:
            return reasons.special_node_full(name)
        for run in victims:
            later.release_all(tasks_of(run.shape), run.slots)
        # Nobody is evicted for a job that could not then start.
        if not (placement := self._best_fit.place(later, [ask])):
            return reasons.rest_has_no_room(name)
        self.evictions += [Eviction(run.job, job.id, name) for run in victims]
        self._leaving.update(run.job for run in victims)
        # Its room elsewhere is kept from later jobs while the victims stop.
        self.capacity.take_all(tasks_of(shape), placement.slots[0])
        return reasons.making_room(name)

    def _ask(self, demand: Demand) -> Ask:
        if demand not in self._asks:
            shape, partition = demand
            nodes = self._ordinary(partition)
            self._asks[demand] = ask_for(self.inventory, self.snapshot.shapes[shape], nodes)
        return self._asks[demand]

    def _ordinary(self, partition: int) -> Mask:
        members = self.inventory.in_partition(self.snapshot.partitions[partition].name)
        return members & self.inventory.is_up & ~self._withheld
