"""Snapshot in, plan out. The live loop, dry runs and previews all call this."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from scheduling.algorithms.admission import ask_for
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.network import placement_cost
from scheduling.algorithms.priority import queue_order
from scheduling.algorithms.reasons import NEXT_CYCLE, why_waiting
from scheduling.algorithms.snapshot import Plan, Snapshot, Start, WaitingJob
from scheduling.algorithms.strategies import STRATEGIES
from scheduling.algorithms.strategies.base import Ask
from scheduling.algorithms.strategies.bestfit import BestFit
from scheduling.algorithms.tasks import tasks_of

# A cycle's further starts keep the nodes that best fit gave them.
MAX_GROUPS_SEARCHED: Final = 128

Demand = tuple[int, int]
"""A shape in a partition. Jobs with the same one share a fit test and a reason."""


def plan_cycle(snapshot: Snapshot) -> Plan:
    """Which jobs start and where, and why each of the others waits."""
    order, queue = queue_order(snapshot)
    cycle = _Cycle(snapshot)
    for position in order.tolist():
        cycle.consider(snapshot.waiting[position])

    idle = Capacity(snapshot.capacity.inventory)
    # Reasons describe what is left after all the starts, as the pages will show it.
    reasons = {
        (shape, partition): why_waiting(
            cycle.capacity, idle, snapshot.shapes[shape], snapshot.partitions[partition].name
        )
        for shape, partition in cycle.blocked
    }
    waits = {job.id: reasons.get((job.shape, job.partition), NEXT_CYCLE) for job in cycle.waiting}
    return Plan(queue, cycle.starts, waits, cycle.capacity, cycle.is_cut_short)


def is_searched(start: Start) -> bool:
    return len(start.slots) > 1 and STRATEGIES[start.strategy].searches


def search(snapshot: Snapshot, plan: Plan) -> Iterator[Start]:
    """The starts that a search applies to, re-placed jointly. Which jobs start never changes."""
    by_strategy = defaultdict(list)
    for start in filter(is_searched, plan.starts):
        by_strategy[start.strategy].append(start)
    capacity = plan.capacity.copy()
    for name, starts in by_strategy.items():
        groups = 0
        joint = []
        for start in starts:
            groups += len(start.ask.shape)
            if groups <= MAX_GROUPS_SEARCHED:
                joint.append(start)
            else:
                yield start
        yield from _replaced(snapshot, capacity, name, joint)


def _replaced(
    snapshot: Snapshot, capacity: Capacity, name: str, starts: list[Start]
) -> list[Start]:
    def cost(candidates: list[Start]) -> float:
        shapes, slots = zip(*((start.ask.shape, start.slots) for start in candidates), strict=True)
        return placement_cost(capacity.inventory, snapshot.tuning.distances, shapes, slots)

    for start in starts:
        capacity.release_all(tasks_of(start.ask.shape), start.slots)
    tuning = replace(snapshot.tuning, seed=sum(start.job.attempts for start in starts))
    if found := STRATEGIES[name](tuning).place(capacity, [start.ask for start in starts]):
        moved = [
            start._replace(slots=slots, best_by_generation=found.best_by_generation)
            for start, slots in zip(starts, found.slots, strict=True)
        ]
        starts = min(moved, starts, key=cost)
    for start in starts:
        capacity.take_all(tasks_of(start.ask.shape), start.slots)
    return starts


class _Cycle:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.capacity = snapshot.capacity.copy()
        self.starts: list[Start] = []
        self.waiting: list[WaitingJob] = []
        self.blocked: set[Demand] = set()
        self.is_cut_short = False
        self._asks: dict[Demand, Ask] = {}
        self._placers = {
            name: (BestFit if strategy.searches else strategy)(snapshot.tuning)
            for name, strategy in STRATEGIES.items()
        }

    def consider(self, job: WaitingJob) -> None:
        demand = (job.shape, job.partition)
        # Capacity only shrinks during a cycle, so what did not fit earlier still does not.
        if demand in self.blocked:
            self.waiting.append(job)
        elif len(self.starts) == self.snapshot.max_starts:
            self.is_cut_short = True
            self.waiting.append(job)
        elif not self._start(job, self._asks.get(demand) or self._ask(demand)):
            self.blocked.add(demand)
            self.waiting.append(job)

    def _start(self, job: WaitingJob, ask: Ask) -> bool:
        strategy = self.snapshot.partitions[job.partition].strategy
        placement = self._placers[strategy].place(self.capacity, [ask])
        if placement:
            self.capacity.take_all(tasks_of(ask.shape), placement.slots[0])
            self.starts.append(Start(job, ask, placement.slots[0], strategy))
        return placement is not None

    def _ask(self, demand: Demand) -> Ask:
        shape, partition = demand
        inventory = self.capacity.inventory
        nodes = inventory.in_partition(self.snapshot.partitions[partition].name) & inventory.is_up
        self._asks[demand] = ask_for(inventory, self.snapshot.shapes[shape], nodes)
        return self._asks[demand]
