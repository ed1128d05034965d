"""Re-placing one cycle's starts jointly. Which jobs start never changes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

from cluster.algorithms.inventory import Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import tasks_of
from scheduling.algorithms.placement.network import placement_cost
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.algorithms.plan import Plan, Start
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.cores import pick_cores
from scheduling.algorithms.snapshot import Snapshot

# A cycle's further starts keep the nodes that best fit gave them.
MAX_GROUPS_SEARCHED: Final = 128


def awaits_search(start: Start) -> bool:
    """Return whether a search may still move the start to other nodes.

    A lone task has no network cost, and a job whose very cores or nodes matter is not moved.
    """
    if start.job.parent and start.job.class_type:
        return False
    is_movable = (
        len(start.placements) > 1 and start.core_use is CoreUse.OWN_CORES and not start.suspends
    )
    return is_movable and STRATEGIES[start.strategy].searches


def with_search(
    snapshot: Snapshot, plan: Plan, out_of_time: Callable[[], bool] = lambda: False
) -> Plan:
    """Return the plan, with each searching strategy's starts where its search puts them."""
    if plan.search_room is None:
        return plan
    tuning = replace(snapshot.tuning, out_of_time=out_of_time)
    starts_by_strategy, group_count = defaultdict(list), 0
    room, capacity_left = plan.search_room.copy(), plan.capacity.copy()
    for start in filter(awaits_search, plan.starts):
        room.take_all(tasks_of(start.shape), start.placements)
        if (group_count := group_count + len(start.shape)) <= MAX_GROUPS_SEARCHED:
            starts_by_strategy[start.strategy].append(start)
    moved = {
        start.job.id: start
        for strategy, starts in starts_by_strategy.items()
        if not out_of_time()
        for start in _search_jointly(room, strategy, starts, tuning)
    }
    starts = [moved.get(start.job.id, start) for start in plan.starts]
    for before, after in zip(plan.starts, starts, strict=True):
        if after is not before:
            capacity_left.release_all(tasks_of(before.shape), before.placements)
            capacity_left.take_all(tasks_of(after.shape), after.placements)
    return replace(plan, starts=starts, capacity=capacity_left)


def with_cores(starts: list[Start], inventory: Inventory, busy_cores: Sequence[int]) -> list[Start]:
    """Return the starts with cores picked for them, as a search may have moved them."""
    busy, placed = list(busy_cores), []
    for start in starts:
        cores = pick_cores(inventory, busy, tasks_of(start.shape), start.placements)
        for placement, mask in zip(start.placements, cores, strict=True):
            busy[placement.node] |= mask
        placed.append(start._replace(cores=cores))
    return placed


def _search_jointly(
    capacity: Capacity, strategy_name: str, starts: list[Start], tuning: Tuning
) -> list[Start]:
    """Place the starts jointly, and return the cheaper of that and their present placement.

    `capacity` holds the starts on entry, and is left holding the ones that are returned.
    """

    def cost(candidates: Sequence[Start]) -> float:
        shapes, placements = zip(
            *((start.shape, start.placements) for start in candidates), strict=True
        )
        return placement_cost(capacity.inventory, tuning.distances, shapes, placements)

    for start in starts:
        capacity.release_all(tasks_of(start.shape), start.placements)
    seed = tuning.seed + sum(start.job.attempts for start in starts)
    strategy = STRATEGIES[strategy_name](replace(tuning, seed=seed))
    if result := strategy.place(capacity, [start.constrained for start in starts]):
        moved = [
            start._replace(placements=placements, best_by_generation=result.best_by_generation)
            for start, placements in zip(starts, result.placements, strict=True)
        ]
        starts = min(moved, starts, key=cost)
    for start in starts:
        capacity.take_all(tasks_of(start.shape), start.placements)
    return starts
