"""The waiting jobs of a replay, and which of them a cycle has to look at.

A long queue behind a full cluster is mostly jobs that can neither start nor get a reservation.
Leaving those out, and skipping a cycle that has nothing new to decide, changes no decision.
"""

from collections import Counter

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Mask
from scheduling.algorithms import reasons
from scheduling.algorithms.jobs.tasks import Shape, Totals, totals
from scheduling.algorithms.planner import Cycle, EquivalenceClass
from scheduling.algorithms.priority import (
    PriorityInputs,
    ordered,
    priority_inputs,
    priority_of,
    weighted_factors,
)
from scheduling.algorithms.snapshot import Snapshot, WaitingJob


class PendingQueue:
    """A job's row is its id less one."""

    def __init__(self, everyone: Snapshot, positions: Ints) -> None:
        """`everyone` has all the jobs that will ever wait. `positions` are in the tree."""
        self._policy, self._positions, jobs = everyone, positions, everyone.waiting
        self._inputs = priority_inputs(everyone)
        by_shape = {key: totals(shape) for key, shape in everyone.shapes.items()}
        self._needs = np.array([by_shape[job.shape] for job in jobs]).reshape(-1, 3)
        kinds: dict[tuple[int, ...], int] = {}
        self._kinds = np.array([kinds.setdefault(_kind(job), len(kinds)) for job in jobs])
        self._partitions = np.array([job.partition for job in jobs])
        self._limits = np.array([job.limit_s or np.inf for job in jobs])
        self._is_waiting = np.zeros(len(jobs), dtype=bool)
        self._shapes: Counter[int] = Counter()
        self._rows: Ints | None = None
        self._newcomers: list[int] = []
        self._front: Ints | None = None
        """Those that the last cycle's reservations depended on, if it left them settled."""
        self._is_whole = True

    def __bool__(self) -> bool:
        return bool(self._shapes)

    @property
    def shapes(self) -> dict[int, Shape]:
        return {key: self._policy.shapes[key] for key in self._shapes}

    def add(self, job: WaitingJob) -> None:
        self._is_waiting[job.id - 1], self._rows = True, None
        self._shapes[job.shape] += 1
        self._newcomers.append(job.id - 1)

    def unsettle(self) -> None:
        self._front = None

    def in_order(self, fairshare: Floats, now: float) -> Ints:
        if self._rows is None:
            self._rows = self._is_waiting.nonzero()[0]
            self._waiting = PriorityInputs._make([column[self._rows] for column in self._inputs])
        policy, own = self._policy, fairshare[self._positions[self._rows]]
        factors = weighted_factors(self._waiting, own, now, policy.weights, policy.max_age_s)
        return self._rows[ordered(self._waiting, priority_of(self._waiting, factors))]

    def is_settled(self, order: Ints, free: Totals | None) -> bool:
        """Nothing has ended, the same jobs lead, and no newcomer could fit."""
        front, newcomers, self._newcomers = self._front, self._newcomers, []
        if front is None or free is None or (self._is_whole and len(order) != len(front)):
            return False
        if not np.array_equal(order[: len(front)], front):
            return False
        return not (newcomers and self._may_fit(newcomers, free).any())

    def present(self, cycle: Cycle, order: Ints, free: Totals | None) -> None:
        """`free` is None if jobs may preempt, since any of them might then start."""
        policy, rest, front = self._policy, order, 0
        while len(rest) and (free is None or len(cycle.reservations) < policy.max_reservations):
            rest, front = self._consider_first(cycle, rest), front + 1
        self._is_whole = len(cycle.reservations) < policy.max_reservations or not policy.backfills
        counted = 0
        while len(rest) and free is not None:
            if policy.backfills:
                for start in cycle.starts[counted:]:
                    free = Totals._make(np.subtract(free, self._needs[start.job.id - 1]))
                rest, counted = rest[self._may_fit(rest, free)], len(cycle.starts)
            if not len(rest):
                break
            first, rest = rest[0], self._consider_first(cycle, rest)
            if isinstance(cycle.waiting.get(first + 1), EquivalenceClass):
                is_alike = self._kinds[rest] == self._kinds[first]
                rest = rest[~is_alike | (self._limits[rest] < self._limits[first])]
        for start in cycle.starts:
            self._is_waiting[start.job.id - 1], self._rows = False, None
            self._shapes -= Counter([start.job.shape])
        order = order if self._is_whole else order[:front]
        self._front = order[self._is_waiting[order]]

    def _consider_first(self, cycle: Cycle, rows: Ints) -> Ints:
        """Returns the others, less those that it holds up."""
        cycle.consider(job := self._policy.waiting[rows[0]])
        if cycle.waiting.get(job.id) is reasons.BEHIND:
            return rows[self._partitions[rows] != job.partition]
        return rows[1:]

    def _may_fit(self, rows: Ints | list[int], free: Totals) -> Mask:
        return np.all(self._needs[rows] <= free, axis=1)


def _kind(job: WaitingJob) -> tuple[int, ...]:
    """If one such job finds no room, none with as long a limit does."""
    return job.shape, job.partition, job.asked_use
