"""Which cores a job that shares them may have, going by the rows and by reservations in them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from scheduling.algorithms.requests import Candidate, PlacementRequest
from scheduling.algorithms.rows.repack import RowJob, cores_of
from scheduling.algorithms.rows.rows import Rows, copy_rows_for
from scheduling.algorithms.snapshot import Snapshot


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
        self.ends_ms = {run.job: snapshot.end_ms(run) for run in snapshot.running if self.rows}
        self._nodes = {key: inventory.in_partition(self.partitions[key].name) for key in self.rows}
        self._reserved: dict[int, list[_Reserved]] = defaultdict(list)

    def choices(
        self, request: PlacementRequest, at: int, absent: Collection[int]
    ) -> Iterator[tuple[int, int]]:
        """Cores to avoid, each with a row, from the least sharing to the most.

        First come cores that nobody uses, then those that only other partitions of its tier
        use, and then each of its own rows. Tiers never overlap, except by preemption.
        """
        own, tier = self.rows[request.partition], self.partitions[request.partition].tier
        own.refresh()
        if not self._reserved[request.partition]:
            # A reservation names its row, so the rows keep their order once there is one.
            own.sort()
        anyones = other_tiers = 0
        taken: list[int] = []
        for key, rows in copy_rows_for(self.rows, self._nodes, request.nodes).items():
            used = self._used(key, rows, at, at + request.duration_ms, absent)
            for cores in used:
                anyones |= cores
                other_tiers |= cores if self.partitions[key].tier != tier else 0
            taken = used if key == request.partition else taken
        if not taken:
            return
        all_own = reduce(or_, taken)
        options = [(anyones, 0), (other_tiers | all_own, 0)]
        ordinary = taken[: self.partitions[request.partition].rows]
        yield from dict.fromkeys(
            options + [(other_tiers | cores, row) for row, cores in enumerate(ordinary)]
        )

    def has_row_for(self, request: PlacementRequest, cores: int) -> bool:
        return self.rows[request.partition].copy().add(RowJob(request.job, cores, 0))

    def add(self, request: PlacementRequest, candidate: Candidate, cores: int) -> None:
        """A job that suspends others overlaps them in its row, and so takes any other."""
        rows = self.rows[request.partition]
        is_added = rows.add(
            RowJob(request.job, cores, cores.bit_count()), [candidate.row, *range(rows.count)]
        )
        assert is_added, "a start that fits no row is refused before it gets here"
        self.ends_ms[request.job] = request.duration_ms

    def reserve(self, request: PlacementRequest, candidate: Candidate, cores: int) -> None:
        self._reserved[request.partition].append(
            _Reserved(
                candidate.row, cores, candidate.offset_ms, candidate.offset_ms + request.duration_ms
            )
        )

    def _used(
        self, partition: int, rows: Rows, start: int, end: int, absent: Collection[int]
    ) -> list[int]:
        used = [
            cores_of(
                [
                    member
                    for member in row
                    if self.ends_ms[member.job] > start and member.job not in absent
                ]
            )
            for row in rows.layout
        ]
        for reserved in self._reserved[partition]:
            if reserved.start < end and reserved.end > start:
                used[reserved.row] |= reserved.cores
        return used
