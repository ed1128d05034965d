"""Local search that moves one task or swaps two, first to end overbooking, then to save cost."""

from typing import Final

import numpy as np

from cluster.algorithms.inventory import Floats, Ints
from scheduling.algorithms.placement.strategies.batch import UNPLACED, Batch, Layout

MAX_STEPS: Final = 200
MAX_WORK: Final = 8_000_000
SPARE_NODES: Final = 64
NOTICEABLE: Final = 1e-7


def improve(batch: Batch, layout: Layout, max_steps: int = MAX_STEPS) -> Layout | None:
    """Return a valid layout that no single move or swap improves, or None if none was reached.

    Unplaced tasks are first forced onto nodes. Overbooking has a price per node, which rises
    whenever the search is stuck, until pushing tasks elsewhere pays.
    """
    if not batch.could_fit:
        return None
    search = _Exchange(batch, layout)
    work = (len(search.nodes) + len(batch.kinds)) ** 2
    for _ in range(min(max_steps, MAX_WORK // work)):
        if not search.step() and not search.raise_prices():
            break
    improved = search.layout()
    return improved if batch.is_valid(improved) else None


class _Exchange:
    """The state of one local search: task counts by [kind, column], with a column per node."""

    def __init__(self, batch: Batch, layout: Layout) -> None:
        self.batch = batch
        self.nodes = _neighbourhood(batch, layout)
        self.limit = batch.limit[:, self.nodes]
        self.distance = batch.distances.between(batch.inventory, self.nodes)
        self.same_job = (batch.job_of_kind[:, None] == batch.job_of_kind).astype(float)
        unit = np.where(batch.need > 0, batch.need, batch.need.max() + 1).min(axis=0)
        self.need = batch.need / unit
        self.left = batch.left_by(layout)[:, self.nodes].T / unit
        self.price = np.full(len(self.nodes), 1 + batch.distances.cluster * batch.traffic.max())

        self.counts = np.zeros(self.limit.shape, dtype=np.int64)
        placed = layout != UNPLACED
        columns = np.searchsorted(self.nodes, layout[placed])
        np.add.at(self.counts, (batch.kind_of_task[placed], columns), 1)
        for kind in sorted(batch.kind_of_task[~placed], key=lambda kind: -batch.bulk[kind]):
            self._force_in(kind)

    def layout(self) -> Layout:
        return np.concatenate([np.repeat(self.nodes, of_kind) for of_kind in self.counts])

    def raise_prices(self) -> bool:
        """Double the price of each overbooked node, and return whether there was any."""
        overbooked = _overbooking(self.left) > NOTICEABLE
        self.price[overbooked] *= 2
        return bool(overbooked.any())

    def step(self) -> bool:
        """Make the best move or swap, if one helps, and return whether one did."""
        kind, column = np.nonzero(self.counts)
        moves, swaps = self._changes_in_cost(kind, column)
        changes = np.hstack([moves, swaps])
        for _ in range(MAX_WORK // changes.size):
            cell, target = np.unravel_index(changes.argmin(), changes.shape)
            if changes[cell, target] > -NOTICEABLE:
                return False
            if target < len(self.nodes):
                shifts = [(kind[cell], column[cell], target)]
            else:
                partner = target - len(self.nodes)
                shifts = [
                    (kind[cell], column[cell], column[partner]),
                    (kind[partner], column[partner], column[cell]),
                ]
            if self._try_shifts(shifts):
                return True
            changes[cell, target] = np.inf
        return False

    def _changes_in_cost(self, kind: Ints, column: Ints) -> tuple[Floats, Floats]:
        """Return the change in cost of [cell, node] moves and of [cell, cell] swaps.

        A cell is an occupied (kind, node) pair.
        """
        traffic = self.batch.traffic
        cost_at = traffic @ self.counts @ self.distance
        # A task's cost at a node counts its own old place, which it is leaving.
        network = (
            cost_at[kind]
            - cost_at[kind, column][:, None]
            - traffic[kind, kind][:, None] * self.distance[column]
        )
        network[(self.counts >= self.limit)[kind]] = np.inf
        network[np.arange(len(column)), column] = np.inf

        job_tasks = self.same_job @ self.counts
        opened, closed = job_tasks[kind] == 0, (job_tasks[kind, column] == 1)[:, None]
        nodes_used = (opened.astype(float) - closed) / self.batch.task_count

        need, excess = self.need[kind], _overbooking(self.left)
        vacated = self.left[column] + need
        arriving = self.price * (_overbooking(self.left - need[:, None]) - excess)
        leaving = self.price[column] * (_overbooking(vacated) - excess[column])
        moves = network + nodes_used + arriving + leaving[:, None]

        pairs = np.ix_(kind, kind)
        replaced = _overbooking(vacated[:, None] - need) - excess[column, None]
        half = (
            network[:, column]
            + traffic[pairs] * self.distance[np.ix_(column, column)]
            + nodes_used[:, column] * (1 - self.same_job[pairs])
            + self.price[column, None] * replaced
        )
        return moves, np.where(kind[:, None] == kind, np.inf, half + half.T)

    def _try_shifts(self, shifts: list[tuple[np.int64, np.int64, np.int64]]) -> bool:
        """Apply the shifts unless a node's GPUs could not be packed, and return whether it did."""
        counts = self.counts.copy()
        for kind, source, target in shifts:
            counts[kind, source] -= 1
            counts[kind, target] += 1
        touched = list(shifts[0][1:])
        left = self.left[touched] - (counts - self.counts)[:, touched].T @ self.need
        for column, excess in zip(touched, _overbooking(left), strict=True):
            node = int(self.nodes[column])
            if excess < NOTICEABLE and not self.batch.gpus_fit(node, counts[:, column]):
                return False
        self.counts, self.left[touched] = counts, left
        return True

    def _force_in(self, kind: int) -> None:
        network = self.batch.traffic[kind] @ self.counts @ self.distance
        added = network + self.price * (
            _overbooking(self.left - self.need[kind]) - _overbooking(self.left)
        )
        column = np.where(self.counts[kind] < self.limit[kind], added, np.inf).argmin()
        self.counts[kind, column] += 1
        self.left[column] -= self.need[kind]


def _overbooking(left: Floats) -> Floats:
    return np.maximum(-left, 0).sum(axis=-1)


def _neighbourhood(batch: Batch, layout: Layout) -> Ints:
    """Return the nodes in use, and for each kind the roomiest others, nearest first."""
    used = np.unique(layout[layout != UNPLACED])
    usable = np.flatnonzero(batch.limit.any(axis=0))
    if len(usable) <= len(used) + SPARE_NODES:
        return np.union1d(used, usable)
    rack, domain = batch.inventory.rack, batch.inventory.domain
    nearness = np.isin(rack[usable], rack[used]) * 1 + np.isin(domain[usable], domain[used])
    usable = usable[np.lexsort((-batch.limit[:, usable].sum(axis=0), -nearness))]
    chosen = [used, usable[~np.isin(usable, used)][:SPARE_NODES]]
    for kind in np.unique(batch.kind_of_task[layout == UNPLACED]):
        chosen.append(usable[batch.limit[kind, usable] > 0][: 2 * batch.sizes[kind]])
    return np.unique(np.concatenate(chosen))
