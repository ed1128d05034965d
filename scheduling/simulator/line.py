"""The waiting jobs of a replay, and which of them a cycle has to look at.

A long queue behind a full cluster is mostly jobs that can neither start nor get a reservation.
Leaving those out, and skipping a cycle that has nothing new to decide, changes no decision.
"""

from collections.abc import Collection

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Mask
from scheduling.algorithms.priority import (
    Standings,
    ordered,
    priority_of,
    standings_of,
    weighted_factors,
)
from scheduling.algorithms.snapshot import Plan, Snapshot
from scheduling.algorithms.tasks import Totals, totals


class Line:
    def __init__(self, everyone: Snapshot, positions: Ints) -> None:
        """`everyone` has all the jobs that will ever wait. `positions` are in the tree."""
        self._policy, self._positions = everyone, positions
        self._standings = standings_of(everyone)
        by_shape = {key: totals(shape) for key, shape in everyone.shapes.items()}
        self._needs = np.array([by_shape[job.shape] for job in everyone.waiting]).reshape(-1, 3)
        self._members: set[int] = set()
        self._rows: Ints | None = None
        self._newcomers: list[int] = []
        self._front: Ints | None = None
        """Those that the last cycle's reservations depended on, if it left them settled."""
        self._is_whole = True

    def __len__(self) -> int:
        return len(self._members)

    def add(self, job: int) -> None:
        self._members.add(job - 1)
        self._newcomers.append(job - 1)
        self._rows = None

    def unsettle(self) -> None:
        self._front = None

    def in_order(self, fairshare: Floats, now: float) -> Ints:
        """Each job's id less one."""
        if self._rows is None:
            self._rows = np.fromiter(self._members, np.int64, len(self._members))
            self._waiting = Standings._make(column[self._rows] for column in self._standings)
        policy, own = self._policy, fairshare[self._positions[self._rows]]
        factors = weighted_factors(self._waiting, own, now, policy.weights, policy.max_age_s)
        return self._rows[ordered(self._waiting, priority_of(self._waiting, factors))]

    def is_settled(self, order: Ints, free: Totals) -> bool:
        """Nothing has ended, the same jobs lead, and no newcomer could fit."""
        front, newcomers, self._newcomers = self._front, self._newcomers, []
        if front is None or (self._is_whole and len(order) != len(front)):
            return False
        return (
            np.array_equal(order[: len(front)], front) and not self._may_fit(newcomers, free).any()
        )

    def shortlist(self, order: Ints, free: Totals) -> tuple[Ints, int]:
        """The front of the queue and all that may fit behind it, and how long that front is."""
        may_fit, depth = self._may_fit(order, free), self._policy.max_reservations
        too_large = np.flatnonzero(~may_fit)
        if len(too_large) <= depth or not self._policy.backfills:
            return order, len(order)
        front = int(too_large[depth - 1]) + 1 if depth else 0
        may_fit[:front] = True
        return order[may_fit], front

    def has_all_reservations(self, plan: Plan, front: Collection[int]) -> bool:
        """If not, a job that was left out might have had one."""
        within = sum(job - 1 in front for job in plan.reservations)
        return within == self._policy.max_reservations

    def settle(self, order: Ints, plan: Plan) -> None:
        started = [start.job.id - 1 for start in plan.starts]
        self._members.difference_update(started)
        if started:
            order, self._rows = order[~np.isin(order, started)], None
        depth = self._policy.max_reservations
        self._is_whole = len(plan.reservations) < depth or not self._policy.backfills
        if not self._is_whole:
            last = max(plan.reservations, key=list(plan.waits).index, default=None)
            order = order[: 0 if last is None else int((order == last - 1).argmax()) + 1]
        self._front = order

    def _may_fit(self, rows: Ints | list[int], free: Totals) -> Mask:
        return np.all(self._needs[rows] <= free, axis=1)
