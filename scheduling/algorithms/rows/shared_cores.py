"""Which cores a job that shares them may have, going by the rows and by reservations in them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from scheduling.algorithms.rows.repack import Member, cores_of
from scheduling.algorithms.rows.rows import Rows, what_if
from scheduling.algorithms.snapshot import Need, Snapshot, Spot


class _Reserved(NamedTuple):
    row: int
    cores: int
    start: int
    end: int


class SharedCores:
    def __init__(self, snapshot: Snapshot) -> None:
        inventory = snapshot.capacity.inventory
        self.partitions = snapshot.partitions
        self.rows: dict[int, Rows] = {key: rows.copy() for key, rows in snapshot.rows.items()}
        self.ends = {run.job: snapshot.end_of(run) for run in snapshot.running if self.rows}
        self._nodes = {key: inventory.in_partition(self.partitions[key].name) for key in self.rows}
        self._reserved: dict[int, list[_Reserved]] = defaultdict(list)

    def choices(self, need: Need, at: int, absent: Collection[int]) -> Iterator[tuple[int, int]]:
        """Cores to avoid, each with a row, from the least sharing to the most.

        First come cores that nobody uses, then those that only other partitions of its tier
        use, and then each of its own rows. Tiers never overlap, except by preemption.
        """
        own, tier = self.rows[need.partition], self.partitions[need.partition].tier
        own.refresh()
        if not self._reserved[need.partition]:
            # A reservation names its row, so the rows keep their order once there is one.
            own.sort()
        anyones = other_tiers = 0
        taken: list[int] = []
        for key, rows in what_if(
            self.rows, self._nodes, np.logical_or.reduce(need.ask.allowed)
        ).items():
            used = self._used(key, rows, at, at + need.duration, absent)
            for cores in used:
                anyones |= cores
                other_tiers |= cores if self.partitions[key].tier != tier else 0
            taken = used if key == need.partition else taken
        if not taken:
            return
        all_own = reduce(or_, taken)
        options = [(anyones, 0), (other_tiers | all_own, 0)]
        ordinary = taken[: self.partitions[need.partition].rows]
        yield from dict.fromkeys(
            options + [(other_tiers | cores, row) for row, cores in enumerate(ordinary)]
        )

    def has_row_for(self, need: Need, cores: int) -> bool:
        return self.rows[need.partition].copy().add(Member(need.job, cores, 0))

    def add(self, need: Need, spot: Spot, cores: int) -> None:
        """A job that suspends others overlaps them in its row, and so takes any other."""
        rows = self.rows[need.partition]
        is_added = rows.add(
            Member(need.job, cores, cores.bit_count()), [spot.row, *range(rows.count)]
        )
        assert is_added, "a start that fits no row is refused before it gets here"
        self.ends[need.job] = need.duration

    def reserve(self, need: Need, spot: Spot, cores: int) -> None:
        self._reserved[need.partition].append(
            _Reserved(spot.row, cores, spot.at, spot.at + need.duration)
        )

    def _used(
        self, partition: int, rows: Rows, start: int, end: int, absent: Collection[int]
    ) -> list[int]:
        used = [
            cores_of(
                [
                    member
                    for member in row
                    if self.ends[member.job] > start and member.job not in absent
                ]
            )
            for row in rows.layout
        ]
        for reserved in self._reserved[partition]:
            if reserved.start < end and reserved.end > start:
                used[reserved.row] |= reserved.cores
        return used
