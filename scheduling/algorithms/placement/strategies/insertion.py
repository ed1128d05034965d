"""Insertion of jobs or single tasks into a layout that is partly made."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import Ints
from scheduling.algorithms.placement.strategies.batch import UNPLACED, Batch, JobSpan, Layout
from scheduling.algorithms.placement.strategies.exact import place_exactly, state_count
from scheduling.algorithms.placement.strategies.regions import regions


class Effort(NamedTuple):
    """Bounds on the exact method, whose work is about nodes times states squared."""

    max_states: int
    work_on_all_nodes: int


QUICK: Final = Effort(max_states=420, work_on_all_nodes=150_000)
THOROUGH: Final = Effort(max_states=1600, work_on_all_nodes=40_000_000)

# Merging one node costs this much in overhead, however few the states.
WORK_PER_NODE: Final = 1500


def insert_jobs(
    batch: Batch,
    layout: Layout,
    jobs: Iterable[int],
    effort: Effort = QUICK,
    waste_price: float = 0,
) -> Layout:
    """Lift the jobs out, then place each in turn. One that finds no room stays unplaced."""
    spans = [batch.jobs[job] for job in jobs]
    layout = layout.copy()
    for job in spans:
        layout[job.tasks] = UNPLACED
    for job in spans:
        nodes = _place_job(batch, job, layout, effort, waste_price)
        if nodes is not None:
            layout[job.tasks] = nodes
    return layout


def insert_tasks(batch: Batch, layout: Layout, tasks: Iterable[int], nodes: Ints) -> Layout:
    """Return the layout with each task on the first of the nodes that has room for it."""
    layout = layout.copy()
    left = batch.left_by(layout)[:, nodes]
    # A node that has refused a kind only gets fuller, so it is not asked again.
    is_open = batch.limit[:, nodes] > 0
    for task in tasks:
        kind = batch.kind_of_task[task]
        need = batch.need[kind]
        for column in np.flatnonzero(is_open[kind] & (left >= need[:, None]).all(axis=0)):
            node = int(nodes[column])
            counts = batch.counts_on(layout, node)
            counts[kind] += 1
            if counts[kind] <= batch.limit[kind, node] and batch.gpus_fit(node, counts):
                layout[task] = node
                left[:, column] -= need
                break
            is_open[kind, column] = False
    return layout


def _place_job(
    batch: Batch, job: JobSpan, layout: Layout, effort: Effort, waste_price: float
) -> Ints | None:
    left = batch.left_by(layout)
    room = batch.room(job.kinds, left)
    if (room.sum(axis=1) < batch.sizes[job.kinds]).any():
        return None
    if (node := _single_node(batch, job, layout, left, room)) is not None:
        return np.full(job.tasks.stop - job.tasks.start, node)

    states = state_count(batch, job)
    usable = np.flatnonzero(room.any(axis=0))
    is_small = states <= effort.max_states
    if is_small and len(usable) * (states**2 + WORK_PER_NODE) <= effort.work_on_all_nodes:
        return place_exactly(batch, job, layout, left, usable, waste_price)

    def place_on(nodes: Ints) -> Ints | None:
        if is_small:
            return place_exactly(batch, job, layout, left, nodes, waste_price)
        return _fill(batch, job, layout, nodes)

    chosen = None
    for shortlist, should_share in regions(batch, job, left, room):
        nodes = place_on(shortlist)
        if nodes is not None:
            chosen = nodes
            if should_share is None or np.ptp(should_share[nodes]) == 0:
                break
    return _fill(batch, job, layout, usable) if chosen is None else chosen


def _single_node(batch: Batch, job: JobSpan, layout: Layout, left: Ints, room: Ints) -> int | None:
    """Return the fullest node that holds the whole job, which no placement can beat."""
    sizes = batch.sizes[job.kinds]
    wanted = sizes @ batch.need[job.kinds]
    candidates = np.flatnonzero(
        (room >= sizes[:, None]).all(axis=0) & (left >= wanted[:, None]).all(axis=0)
    )
    for node in candidates[np.argsort(batch.slack(left, candidates), kind="stable")].tolist():
        counts = batch.counts_on(layout, node)
        counts[job.kinds] = sizes
        if batch.gpus_fit(node, counts):
            return node
    return None


def _fill(batch: Batch, job: JobSpan, layout: Layout, nodes: Ints) -> Ints | None:
    """Fill nodes in order. Servers alternate with workers, as an even mix saves the most."""
    tasks = np.arange(job.tasks.start, job.tasks.stop)
    tasks = tasks[np.argsort(-batch.bulk[batch.kind_of_task[tasks]], kind="stable")]
    is_server = np.array([kind.is_server for kind in batch.kinds])[batch.kind_of_task[tasks]]
    turn = np.where(is_server, np.cumsum(is_server), np.cumsum(~is_server))
    for order in (tasks[np.argsort(turn, kind="stable")], tasks):
        filled = insert_tasks(batch, layout, order, nodes)[job.tasks]
        if (filled != UNPLACED).all():
            return filled
    return None
