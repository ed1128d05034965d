"""Placement of each task where it costs the cluster's usual tasks the least usable GPU."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Inventory, Mask
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement, task_count, tasks_of
from scheduling.algorithms.placement.fragmentation import Usability, typical_tasks
from scheduling.algorithms.placement.strategies.base import (
    ConstrainedShape,
    PlacementResult,
    Strategy,
    Tuning,
)
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.gpu_packing import bays_for

# Losses within one step count as equal, and the fullest such node wins. Chasing the last
# thousandths instead opens node after node, until none is left whole for a large task.
STEP_MILLI: Final = 25


class Defrag(Strategy):
    """The strategy that keeps GPU fragmentation low."""

    best_for = (
        "Keeps shared GPUs usable for the mix of jobs that this cluster has seen lately. "
        "Choose it when many jobs take parts of GPUs, or cores run out before GPUs do."
    )

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        self._scorer: _Scorer | None = None

    def place(self, capacity: Capacity, jobs: Sequence[ConstrainedShape]) -> PlacementResult | None:
        if not self._scorer or self._scorer.inventory is not capacity.inventory:
            mix_of_jobs = typical_tasks(
                group for constrained in jobs for group in constrained.shape
            )
            usability = Usability(capacity.inventory, self.tuning.typical_tasks or mix_of_jobs)
            self._scorer = _Scorer(capacity.inventory, usability)
        if len(jobs) == 1 and task_count(jobs[0].shape) == 1:
            placement = self._scorer.best_placement(capacity, jobs[0].shape[0], jobs[0].allowed[0])
            return placement and PlacementResult([[placement]])

        left, placed = capacity.copy(), []
        for constrained in jobs:
            if not (result := self._place_job(self._scorer, left, constrained)):
                return BestFit(self.tuning).place(capacity, jobs) if len(jobs) > 1 else None
            left.take_all(tasks_of(constrained.shape), result.placements[0])
            placed += result.placements
        return PlacementResult(placed)

    def _place_job(
        self, scorer: "_Scorer", capacity: Capacity, constrained: ConstrainedShape
    ) -> PlacementResult | None:
        """Place one job by network cost. Ties go to the least loss, not to the fullest node."""
        if task_count(constrained.shape) == 1:
            return self.place(capacity, [constrained])
        task = max(constrained.shape, key=lambda group: group.size * group.gpus * group.gpu_milli)
        steps = scorer.losses(capacity, task, capacity.fits(task)).steps
        ranked_by_loss = capacity.copy()
        ranked_by_loss.slack[np.lexsort((capacity.slack, steps))] = np.arange(1, len(steps) + 1)
        return BestFit(self.tuning).place(ranked_by_loss, [constrained])


class _Losses:
    """One kind of task's loss on each node, and the node's state when that was worked out."""

    def __init__(self, inventory: Inventory) -> None:
        self.steps: Floats = np.zeros(len(inventory))
        self.bay: Ints = np.zeros(len(inventory), dtype=np.int64)
        self.state: Ints = np.full((len(inventory), 1 + 2 * inventory.has_gpu.shape[1]), -1)


class _Scorer:
    """The usable GPU that a task would cost on each node, cached by kind of task."""

    def __init__(self, inventory: Inventory, usability: Usability) -> None:
        self.inventory, self.usability = inventory, usability
        self._losses_by_kind: dict[TaskGroup, _Losses] = {}

    def best_placement(
        self, capacity: Capacity, task: TaskGroup, allowed: Mask
    ) -> TaskPlacement | None:
        fits = capacity.fits(task) & allowed
        if not fits.any():
            return None
        losses = self.losses(capacity, task, fits)
        least = np.flatnonzero(fits & (losses.steps == losses.steps[fits].min()))
        node = int(least[capacity.slack[least].argmin()])
        bays = (int(losses.bay[node]),) if task.shares_gpu else bays_for(capacity, node, task)
        return TaskPlacement(node, bays)

    def losses(self, capacity: Capacity, task: TaskGroup, fits: Mask) -> _Losses:
        """Return the task's losses, up to date for the nodes that fit.

        Only the nodes that have changed are scored again.
        """
        kind = task._replace(role="", size=1, memory_mib=0, labels=(), nodes=(), bandwidth=0)
        if kind not in self._losses_by_kind:
            self._losses_by_kind[kind] = _Losses(self.inventory)
        losses = self._losses_by_kind[kind]
        state = np.column_stack([capacity.cpu_milli, capacity.gpu_milli, capacity.gpu_memory_mib])
        nodes = np.flatnonzero(fits & (losses.state != state).any(axis=1))
        if len(nodes):
            usable = capacity.usable_gpus(task, nodes)
            if task.shares_gpu:
                options = np.eye(usable.shape[1], dtype=bool)[None]
                loss = np.where(usable, self.usability.loss(capacity, nodes, task, options), np.inf)
            else:
                options = (usable & (usable.cumsum(axis=1) <= task.gpus))[:, None]
                loss = self.usability.loss(capacity, nodes, task, options)
            extra_loss = loss.min(axis=1) - task.gpus * task.gpu_milli
            losses.steps[nodes] = np.ceil(extra_loss.round(6) / STEP_MILLI)
            losses.bay[nodes], losses.state[nodes] = loss.argmin(axis=1), state[nodes]
        return losses
