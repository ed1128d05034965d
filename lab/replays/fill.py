"""The packing experiment of Weng et al.: tasks arrive one by one, and none ever ends."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU, Inventory, NodeSpec
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.algorithms.placement.fragmentation import typical_tasks
from scheduling.algorithms.placement.strategies.base import ConstrainedShape, Strategy, Tuning
from scheduling.algorithms.resources.capacity import Capacity


class Filled(NamedTuple):
    """The outcome of one packing experiment."""

    gpu_allocation_percent: float
    tasks_arrived: int
    tasks_placed: int


def fill(
    nodes: Sequence[NodeSpec],
    trace: Sequence[TaskGroup],
    strategy: type[Strategy],
    *,
    load: float,
    seed: int,
) -> Filled:
    """Place arriving tasks on an idle cluster, and return how much of its GPUs they got.

    `load` is the GPU demand that arrives, as a multiple of the capacity.
    """
    rng = random.Random(seed)
    capacity = Capacity(Inventory(rng.sample(nodes, len(nodes))))
    gpu_milli = int(capacity.inventory.gpus.sum()) * WHOLE_GPU
    arrivals = _arrivals(trace, load * gpu_milli, rng)
    placer = strategy(Tuning(seed=seed, typical_tasks=typical_tasks(trace)))
    anywhere = (np.ones(len(nodes), dtype=bool),)

    is_placed = np.zeros(len(arrivals), dtype=bool)
    for number, task in enumerate(arrivals):
        if result := placer.place(capacity, [ConstrainedShape((task,), anywhere)]):
            capacity.take(task, result.placements[0][0])
            is_placed[number] = True

    percent = np.array([_demand(task) for task in arrivals]) * 100 / gpu_milli
    allocated = np.cumsum(percent * is_placed)
    at_load = allocated[np.cumsum(percent).round() == round(100 * load)]
    # On a small cluster, the demand may step right over that percentage.
    mean = at_load.mean() if len(at_load) else percent @ is_placed
    return Filled(float(mean), len(arrivals), int(is_placed.sum()))


def _arrivals(trace: Sequence[TaskGroup], limit: float, rng: random.Random) -> list[TaskGroup]:
    """Return the trace shuffled, then cut down or resampled up to the limit."""
    tasks = rng.sample(trace, len(trace))
    demand = sum(map(_demand, tasks))
    if demand > limit:
        while demand > limit:
            demand -= _demand(tasks.pop())
        return tasks
    while demand + (task.gpu_milli if (task := rng.choice(trace)).gpus else 0) <= limit:
        tasks.append(task)
        demand += _demand(task)
    return tasks


def _demand(task: TaskGroup) -> int:
    return task.gpus * task.gpu_milli
