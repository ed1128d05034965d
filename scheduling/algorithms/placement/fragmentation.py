"""How much of the free GPU capacity the cluster's usual tasks could use.

The measure builds on Fragmentation Gradient Descent (Weng et al., USENIX ATC '23).
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Final

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Inventory, Mask
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.algorithms.resources.capacity import Capacity

RECENT_JOBS: Final = 5000
"""The number of recent jobs from which the usual tasks are taken."""
COVERAGE: Final = 0.95
MAX_TYPICAL: Final = 128

TaskMix = tuple[tuple[TaskGroup, float], ...]
"""Kinds of task, each with its frequency."""


def typical_tasks(groups: Iterable[TaskGroup]) -> TaskMix:
    """Return the commonest kinds of task, until they cover nearly all of the tasks."""
    counts: Counter[TaskGroup] = Counter()
    for group in groups:
        kind = TaskGroup(cpu_milli=group.cpu_milli, gpus=group.gpus, gpu_milli=group.gpu_milli)
        counts[kind._replace(gpu_models=group.gpu_models)] += group.size
    commonest, covered, total = [], 0, counts.total()
    for kind, count in counts.most_common(MAX_TYPICAL):
        if covered < COVERAGE * total:
            commonest.append((kind, count))
            covered += count
    return tuple((kind, count / covered) for kind, count in commonest)


def stranded_milli(capacity: Capacity, mix: TaskMix) -> Ints:
    """Return [node, bay]: what is free on nodes that are up, yet of use to no usual task."""
    gpu_tasks = [task for task, _ in mix if task.gpus]
    is_stranded = capacity.inventory.is_up[:, None] & (capacity.gpu_milli > 0) & bool(gpu_tasks)
    for task in gpu_tasks:
        is_stranded &= ~(capacity.usable_gpus(task) & capacity.fits(task)[:, None])
    return capacity.gpu_milli * is_stranded


def stranded_in_partitions(capacity: Capacity, mixes: Mapping[str, TaskMix]) -> Ints:
    """[node, bay]: what is stranded for each of a node's partitions that gets jobs with GPUs.

    Where none does, nobody wants the GPUs, so they are merely idle.
    """
    is_wanted, is_usable = (np.zeros_like(capacity.inventory.has_gpu) for _ in range(2))
    for partition, mix in mixes.items():
        if any(task.gpus for task, _ in mix):
            members = capacity.inventory.in_partition(partition)[:, None]
            is_wanted |= members
            is_usable |= members & (stranded_milli(capacity, mix) == 0)
    return capacity.gpu_milli * (is_wanted & ~is_usable)


class Usability:
    """The measure of how much GPU the usual tasks could use on a node.

    A node's *usable* GPU is the mean, over the usual tasks, of the free thousandths that each could
    use. FGD asks only whether the cores suffice for one more task; here half of the figure is also
    capped at what the free cores could feed.
    """

    def __init__(self, inventory: Inventory, mix: TaskMix) -> None:
        tasks = [(task, frequency) for task, frequency in mix if task.gpus]
        self.frequency = np.array([frequency for _, frequency in tasks])
        self.cpu_milli, self.gpus, self.share = (
            np.array([getattr(task, name) for task, _ in tasks], dtype=float)
            for name in ("cpu_milli", "gpus", "gpu_milli")
        )
        self.fed_per_cpu = self.gpus * self.share / self.cpu_milli.clip(min=1e-9)
        self.suits = np.zeros((*inventory.has_gpu.shape, len(tasks)), dtype=bool)
        for column, (task, _) in enumerate(tasks):
            self.suits[:, :, column] = inventory.gpus_of(task.gpu_models)

    def loss(self, capacity: Capacity, nodes: Ints, task: TaskGroup, options: Mask) -> Floats:
        """Return [node, option]: the usable GPU lost if the task takes that option's bays.

        `options[node, option]` marks the bays taken.
        """
        free, cpu_milli = capacity.gpu_milli[nodes, :, None], capacity.cpu_milli[nodes, None, None]
        serves = self.suits[nodes] & (free >= self.share)
        rest = free - task.gpu_milli
        still_serves = serves & (rest >= self.share)
        amount, count = (free * serves).sum(axis=1)[:, None], serves.sum(axis=1)[:, None]
        taken = options.astype(float)
        amount_after = amount - taken @ (free * serves - rest * still_serves).astype(float)
        count_after = count - taken @ (serves ^ still_serves).astype(float)
        after = self._usable(amount_after, count_after, cpu_milli - task.cpu_milli)
        return self._usable(amount, count, cpu_milli) - after

    def _usable(self, amount: Floats, count: Floats, cpu_milli: Ints) -> Floats:
        runs = (count >= self.gpus) & (cpu_milli >= self.cpu_milli)
        fed = np.minimum(amount, (cpu_milli + 1e-3) * self.fed_per_cpu)
        return (runs * (amount + fed) / 2) @ self.frequency
