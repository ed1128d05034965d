"""Greedy placement: job by job, rack or domain first, then moves and swaps."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from cluster.algorithms.inventory import Ints, Mask
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement
from scheduling.algorithms.placement.strategies.base import (
    ConstrainedShape,
    PlacementResult,
    Strategy,
)
from scheduling.algorithms.placement.strategies.batch import UNPLACED, Batch, Layout
from scheduling.algorithms.placement.strategies.exchange import MAX_STEPS, improve
from scheduling.algorithms.placement.strategies.insertion import insert_jobs, insert_tasks
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.gpu_packing import bays_for, placements_for

NO_FIT: Final = np.iinfo(np.int64).max


class BestFit(Strategy):
    """The greedy strategy, with shortcuts for a lone task and for like tasks in one rack."""

    best_for = "Fast, and close to the lowest network cost. The right choice for most sites."

    def place(self, capacity: Capacity, jobs: Sequence[ConstrainedShape]) -> PlacementResult | None:
        if len(jobs) == 1 and len(jobs[0].shape) == 1:
            (task,), (allowed,) = jobs[0]
            if task.size == 1:
                placement = fullest_placement(capacity, task, allowed)
                return placement and PlacementResult([[placement]])
            room = np.minimum(capacity.tasks_that_fit(task) * allowed, task.size)
            if room.sum() < task.size:
                return None
            if not task.is_server and (placements := within_one_rack(capacity, task, room)):
                return PlacementResult([placements])
        batch = Batch(capacity, jobs, self.tuning.distances)
        layout = best_fit(batch)
        return None if layout is None else PlacementResult(batch.placements(layout))


def fullest_placement(capacity: Capacity, task: TaskGroup, allowed: Mask) -> TaskPlacement | None:
    """Place a lone task on the fullest node that fits it, or a server on the emptiest.

    It has no network cost, so only that preference counts.
    """
    slack = -capacity.slack if task.is_server else capacity.slack
    score = np.where(capacity.fits(task) & allowed, slack, NO_FIT)
    if not score.size:
        return None
    node = int(score.argmin())
    return None if score[node] == NO_FIT else TaskPlacement(node, bays_for(capacity, node, task))


def within_one_rack(capacity: Capacity, task: TaskGroup, room: Ints) -> list[TaskPlacement] | None:
    """Place like tasks on the roomiest nodes, or return None if several racks have room.

    With no rack to choose, that costs least, so nothing is searched. The tasks left over go to the
    fullest node that holds them.
    """
    nodes = room.nonzero()[0]
    racks = capacity.inventory.rack[nodes]
    if (racks != racks[0]).any():
        return None
    nodes = nodes[np.lexsort((capacity.slack[nodes], -room[nodes]))]
    counts = room[nodes]
    filled = int(counts.cumsum().searchsorted(task.size))
    rest = task.size - int(counts[:filled].sum())
    candidates = nodes[filled:][counts[filled:] >= rest]
    node_counts = [
        *zip(nodes[:filled].tolist(), counts[:filled].tolist(), strict=True),
        (int(candidates[capacity.slack[candidates].argmin()]), rest),
    ]
    return placements_for(capacity, task, sorted(node_counts))


def best_fit(batch: Batch) -> Layout | None:
    """Return the cheapest valid layout of a few greedy attempts, or None if all fail."""
    if not batch.could_fit:
        return None
    jobs = by_traffic(batch)
    layouts = [insert_jobs(batch, batch.unplaced(), jobs)]
    if len(jobs) > 1 and not batch.is_roomy:
        # The jobs compete for the same racks, so their order matters.
        layouts.append(insert_jobs(batch, batch.unplaced(), by_largest_task(batch, jobs)))
    if complete := [layout for layout in layouts if (layout != UNPLACED).all()]:
        return min((_locally_improved(batch, layout) for layout in complete), key=batch.cost)

    # The first jobs left gaps that the last cannot use.
    tight = insert_jobs(batch, batch.unplaced(), jobs, waste_price=batch.distances.cluster)
    layouts.append(tight)
    if batch.task_count > MAX_STEPS:
        # Too many to mend a move at a time.
        attempts = (*layouts, largest_first(batch), in_proportion(batch))
        return min(filter(batch.is_valid, attempts), key=batch.cost, default=None)
    repaired = [improve(batch, start) for start in (*layouts, largest_first(batch))]
    valid = [_reinsert_each(batch, layout, jobs) for layout in repaired if layout is not None]
    return min(valid, key=batch.cost, default=None)


def by_traffic(batch: Batch) -> list[int]:
    """Order the jobs so that those with the most to lose from being split come first."""
    at_stake = np.bincount(batch.job_of_kind, batch.sizes * (batch.traffic @ batch.sizes))
    return np.argsort(-at_stake, kind="stable").tolist()


def by_largest_task(batch: Batch, jobs: Sequence[int]) -> list[int]:
    return sorted(jobs, key=lambda job: -batch.bulk[batch.jobs[job].kinds].max())


def largest_first(batch: Batch) -> Layout:
    """Pack the most constrained and largest tasks first, blind to the network.

    Plain bin packing is the likeliest way to fit everything.
    """
    node_choices = np.count_nonzero(batch.limit, axis=1)
    tasks = np.lexsort((-batch.bulk[batch.kind_of_task], node_choices[batch.kind_of_task]))
    nodes = np.flatnonzero(batch.limit.any(axis=0))
    nodes = nodes[np.argsort(batch.free[0, nodes], kind="stable")]
    return insert_tasks(batch, batch.unplaced(), tasks, nodes)


def in_proportion(batch: Batch) -> Layout:
    """Give every node the same mix, which suits kinds whose sizes complement each other."""
    first = np.cumsum(batch.sizes) - batch.sizes
    kind = batch.kind_of_task
    progress = (np.arange(batch.task_count) - first[kind]) / batch.sizes[kind]
    tasks = np.lexsort((-batch.bulk[kind], progress))
    return insert_tasks(batch, batch.unplaced(), tasks, np.flatnonzero(batch.limit.any(axis=0)))


def _reinsert_each(batch: Batch, layout: Layout, jobs: Sequence[int]) -> Layout:
    for job in jobs:
        moved = insert_jobs(batch, layout, [job])
        if (moved != UNPLACED).all():
            layout = min(layout, moved, key=batch.cost)
    return _locally_improved(batch, layout)


def _locally_improved(batch: Batch, valid: Layout) -> Layout:
    improved = improve(batch, valid)
    return valid if improved is None else improved
