"""The cheapest placement of one job on given nodes, by dynamic programming.

A *state* says how many tasks of each kind a part of the cluster holds. The cost of a job is a
constant, less a saving for each pair that shares a node, a rack or a domain. So the best
saving per state can be merged upwards: nodes into racks, into domains, into the cluster.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Final

import numpy as np
from numpy.typing import NDArray

from cluster.algorithms.inventory import Floats, Ints, Mask
from scheduling.algorithms.placement.strategies.batch import Batch, JobSpan, Layout

# Scales the preference for full or empty nodes far below any real difference in cost.
TIE_BREAK: Final = 1e-6


def state_count(batch: Batch, job: JobSpan) -> int:
    return math.prod((batch.sizes[job.kinds] + 1).tolist())


def place_exactly(
    batch: Batch, job: JobSpan, layout: Layout, left: Ints, nodes: Ints, waste_price: float
) -> Ints | None:
    """Return a node for each of the job's tasks, or None if they do not fit.

    `waste_price` is charged per node left part-used.
    """
    states, minus = _state_space(tuple(batch.sizes[job.kinds].tolist()))
    traffic = batch.traffic[job.kinds, job.kinds]
    together = (((states @ traffic) * states).sum(axis=1) - states @ traffic.diagonal()) / 2
    on_node, in_rack, in_domain = (saving * together for saving in batch.distances.savings())

    nodes = nodes[np.lexsort((batch.inventory.rack[nodes], batch.inventory.domain[nodes]))]
    spare = left[:, nodes, None] - (states @ batch.need[job.kinds]).T[:, None, :]
    holds = (spare >= 0).all(axis=0) & (
        states.T[:, None, :] <= batch.limit[job.kinds, nodes][:, :, None]
    ).all(axis=0)
    if not batch.totals_imply_fit:
        _drop_unpackable(batch, job, layout, nodes, states, holds)
    price = 1 / batch.task_count + waste_price * (spare > 0).all(axis=0)
    saving = on_node - price - _fullness_penalty(batch, job, left, nodes, states)
    tables = np.where(holds, saving, -np.inf)
    tables[:, 0] = 0

    rack_starts = _run_starts(batch.inventory.rack[nodes])
    domain_starts = _run_starts(batch.inventory.domain[nodes[rack_starts]])
    tables, split_racks = _merge(tables, rack_starts, minus)
    tables, split_domains = _merge(tables + in_rack, domain_starts, minus)
    tables, split_cluster = _merge(tables + in_domain, np.array([0]), minus)
    if tables[0, -1] == -np.inf:
        return None
    counts = states[split_racks(split_domains(split_cluster(np.array([len(states) - 1]))))]
    return np.concatenate([np.repeat(nodes, of_kind) for of_kind in counts.T])


def _fullness_penalty(batch: Batch, job: JobSpan, left: Ints, nodes: Ints, states: Ints) -> Floats:
    """Return a tie-breaking penalty, indexed [node, state].

    Workers prefer fuller nodes and, less strongly, servers emptier ones.
    """
    slack = batch.slack(left, nodes)
    leaning = states @ [-0.5 if kind.is_server else 1.0 for kind in batch.kinds[job.kinds]]
    return np.outer(slack / max(1, slack.max()), leaning) * TIE_BREAK / batch.task_count


def _drop_unpackable(
    batch: Batch, job: JobSpan, layout: Layout, nodes: Ints, states: Ints, holds: Mask
) -> None:
    for row, node in zip(holds, nodes.tolist(), strict=True):
        counts = batch.counts_on(layout, node)
        for state in np.flatnonzero(row)[1:]:
            counts[job.kinds] = states[state]
            row[state] = np.count_nonzero(counts) == 1 or batch.gpus_fit(node, counts)


@lru_cache(maxsize=16)
def _state_space(sizes: tuple[int, ...]) -> tuple[Ints, NDArray[np.int16]]:
    """Return every state, indexed [state, kind], and a table for subtracting states.

    The table gives, at [part, whole], the state that remains, or one past the last if none.
    """
    states = np.indices([size + 1 for size in sizes]).reshape(len(sizes), -1).T
    number = np.arange(len(states), dtype=np.int16)
    minus = number[None, :] - number[:, None]
    for counts in states.T:
        minus[counts[:, None] > counts[None, :]] = len(states)
    return states, minus


def _run_starts(values: Ints) -> Ints:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))


def _merge(
    tables: Floats, starts: Ints, minus: NDArray[np.int16]
) -> tuple[Floats, Callable[[Ints], Ints]]:
    """Merge each run of tables into one, all runs in step.

    Also returns the way back: from a state for each run, to the state of each member.
    """
    lengths = np.append(starts[1:], len(tables)) - starts
    merged = np.full((len(starts), tables.shape[1] + 1), -np.inf)
    merged[:, :-1] = tables[starts]
    steps = []
    for step in range(1, lengths.max()):
        runs = np.flatnonzero(lengths > step)
        before, added = merged[runs], tables[starts[runs] + step]
        parts = np.flatnonzero(added.max(axis=0) > -np.inf)
        merged[runs, :-1] = (before.take(minus[parts], axis=1) + added[:, parts, None]).max(axis=1)
        steps.append((step, runs, before, added))

    def split(wanted: Ints) -> Ints:
        remaining = wanted.copy()
        member_states = np.zeros(len(tables), dtype=np.int64)
        for step, runs, before, added in reversed(steps):
            rest = minus[:, remaining[runs]].T
            part = (before[np.arange(len(runs))[:, None], rest] + added).argmax(axis=1)
            member_states[starts[runs] + step] = part
            remaining[runs] = minus[part, remaining[runs]]
        member_states[starts] = remaining
        return member_states

    return merged[:, :-1], split
