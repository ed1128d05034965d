"""Which of one node's GPUs each task gets."""

from collections.abc import Sequence
from typing import Final

from cluster.algorithms.inventory import WHOLE_GPU
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement
from scheduling.algorithms.resources.capacity import Capacity

# Shares of GPUs are a bin-packing problem; past this many retries the node counts as full.
MAX_BACKTRACKS: Final = 2000


def bays_for(capacity: Capacity, node: int, task: TaskGroup) -> tuple[int, ...]:
    """Return the fullest GPUs that suit one task, which is known to fit the node."""
    if not task.gpus:
        return ()
    if task.has_gpu_constraints:
        return tuple(_Bays(capacity, node).suiting(task)[: task.gpus])
    free = capacity.gpu_milli[node].tolist()
    least_free = min(milli for milli in free if milli >= task.gpu_milli)
    if task.gpus == 1:
        return (free.index(least_free),)
    return tuple([bay for bay, milli in enumerate(free) if milli == least_free][: task.gpus])


def placements_for(
    capacity: Capacity, task: TaskGroup, counts: Sequence[tuple[int, int]]
) -> list[TaskPlacement]:
    """Choose GPUs for like tasks, given (node, count) pairs that are known to fit."""
    if not task.gpus:
        return [TaskPlacement(node) for node, count in counts for _ in range(count)]
    if task.shares_gpu or task.has_gpu_constraints:
        packed = ((node, pack_gpus(capacity, node, [task] * count)) for node, count in counts)
        return [TaskPlacement(node, bays) for node, granted in packed for bays in granted or ()]
    placements, size = [], task.gpus
    free = capacity.gpu_milli[[node for node, _ in counts]].tolist()
    for (node, count), node_free in zip(counts, free, strict=True):
        idle = tuple([bay for bay, milli in enumerate(node_free) if milli == WHOLE_GPU])
        for first in range(0, count * size, size):
            placements.append(TaskPlacement(node, idle[first : first + size]))
    return placements


def pack_gpus(
    capacity: Capacity, node: int, tasks: Sequence[TaskGroup]
) -> list[tuple[int, ...]] | None:
    """Return bays for tasks that arrive on a node together, or None if not all can have some."""
    bays = _Bays(capacity, node)
    # One claim per GPU needed. The hardest to please go first.
    claims = sorted(
        (number for number, task in enumerate(tasks) for _ in range(task.gpus)),
        key=lambda number: (
            len(bays.suiting(tasks[number])),
            -tasks[number].gpu_milli,
            tasks[number],
        ),
    )
    chosen = bays.grant([tasks[number] for number in claims])
    if chosen is None:
        return None
    granted: list[list[int]] = [[] for _ in tasks]
    for number, bay in zip(claims, chosen, strict=True):
        granted[number].append(bay)
    return [tuple(sorted(task_bays)) for task_bays in granted]


class _Bays:
    """A working copy of what is free on one node's GPUs."""

    def __init__(self, capacity: Capacity, node: int) -> None:
        self.models = [gpu.model for gpu in capacity.inventory.nodes[node].gpus]
        self.milli = capacity.gpu_milli[node].tolist()
        self.memory_mib = capacity.gpu_memory_mib[node].tolist()

    def suiting(self, task: TaskGroup) -> list[int]:
        """Return the bays that could serve the task, fullest first."""
        bays = [
            bay
            for bay, model in enumerate(self.models)
            if self.milli[bay] >= task.gpu_milli
            and self.memory_mib[bay] >= task.gpu_memory_mib
            and (not task.gpu_models or model in task.gpu_models)
        ]
        return sorted(bays, key=self._state)

    def grant(self, claims: Sequence[TaskGroup]) -> list[int] | None:
        """Choose a bay for each claim, by best fit with backtracking. Return None on failure."""
        chosen: list[int] = []
        untried: list[list[int]] = []
        backtracks = 0
        dead_ends: set[tuple[object, ...]] = set()
        while len(chosen) < len(claims):
            claim = claims[len(chosen)]
            if len(untried) == len(chosen):
                # Bays in the same state are interchangeable, so one of each is enough.
                distinct = {self._state(bay): bay for bay in reversed(self.suiting(claim))}
                is_dead_end = dead_ends and self._all_states() in dead_ends
                untried.append([] if is_dead_end else list(distinct.values()))
            if untried[-1]:
                chosen.append(untried[-1].pop())
                self._add(chosen[-1], claim, -1)
                continue
            backtracks += 1
            if not chosen or backtracks > MAX_BACKTRACKS:
                return None
            dead_ends.add(self._all_states())
            untried.pop()
            bay = chosen.pop()
            self._add(bay, claims[len(chosen)], +1)
        return chosen

    def _all_states(self) -> tuple[object, ...]:
        """Return a key for what is left, which the order of the grants does not affect."""
        return tuple(sorted(map(self._state, range(len(self.models)))))

    def _state(self, bay: int) -> tuple[int, int, str]:
        return self.milli[bay], self.memory_mib[bay], self.models[bay]

    def _add(self, bay: int, task: TaskGroup, sign: int) -> None:
        self.milli[bay] += sign * task.gpu_milli
        self.memory_mib[bay] += sign * task.gpu_memory_mib
