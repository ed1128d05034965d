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


class _RowReservation(NamedTuple):
    """Cores that a reservation holds in one row for an interval."""

    row: int
    cores: int
    start_ms: int
    end_ms: int


class SharedCores:
    """One cycle's copy of the partitions' rows, with the reservations made in them."""

    def __init__(self, snapshot: Snapshot) -> None:
        inventory = snapshot.capacity.inventory
        self.partitions = snapshot.partitions
        self.rows: dict[int, Rows] = {
            partition: rows.copy() for partition, rows in snapshot.rows.items()
        }
        self.ends_ms = {run.job: snapshot.end_ms(run) for run in snapshot.running if self.rows}
        self._nodes_by_partition = {
            partition: inventory.in_partition(self.partitions[partition].name)
            for partition in self.rows
        }
        self._reservations: dict[int, list[_RowReservation]] = defaultdict(list)

    def cores_to_avoid(
        self, request: PlacementRequest, start_ms: int, victims: Collection[int]
    ) -> Iterator[tuple[int, int]]:
        """Yield masks of cores to avoid, each with a row, from the least sharing to the most.

        First come cores that nobody uses, then those that only other partitions of its tier
        use, and then each of its own rows. Tiers never overlap, except by preemption.
        The cores of `victims` count as free.
        """
        partition_rows, tier = self.rows[request.partition], self.partitions[request.partition].tier
        partition_rows.refresh()
        if not self._reservations[request.partition]:
            # A reservation names its row, so the rows keep their order once there is one.
            partition_rows.sort()
        used_by_anyone = used_by_other_tiers = 0
        used_in_partition: list[int] = []
        for partition, rows in copy_rows_for(
            self.rows, self._nodes_by_partition, request.nodes
        ).items():
            used_by_row = self._cores_used_by_row(
                partition, rows, start_ms, start_ms + request.duration_ms, victims
            )
            for cores in used_by_row:
                used_by_anyone |= cores
                used_by_other_tiers |= cores if self.partitions[partition].tier != tier else 0
            used_in_partition = used_by_row if partition == request.partition else used_in_partition
        if not used_in_partition:
            return
        used_in_any_row = reduce(or_, used_in_partition)
        unshared_choices = [(used_by_anyone, 0), (used_by_other_tiers | used_in_any_row, 0)]
        ordinary_rows = used_in_partition[: self.partitions[request.partition].row_count]
        yield from dict.fromkeys(
            unshared_choices
            + [(used_by_other_tiers | cores, row) for row, cores in enumerate(ordinary_rows)]
        )

    def has_row_for(self, request: PlacementRequest, cores: int) -> bool:
        """Return whether a job with these cores would fit some row of its partition."""
        return self.rows[request.partition].copy().add(RowJob(request.job_id, cores, 0))

    def add(self, request: PlacementRequest, candidate: Candidate, cores: int) -> None:
        """Put a starting job in its candidate's row, or else in the first that it fits.

        A job that suspends others overlaps them in its row, and so takes any other.
        """
        rows = self.rows[request.partition]
        is_added = rows.add(
            RowJob(request.job_id, cores, cores.bit_count()), [candidate.row, *range(rows.count)]
        )
        assert is_added, "a start that fits no row is refused before it gets here"
        self.ends_ms[request.job_id] = request.duration_ms

    def reserve(self, request: PlacementRequest, candidate: Candidate, cores: int) -> None:
        """Hold the cores in the candidate's row for as long as the job would run."""
        self._reservations[request.partition].append(
            _RowReservation(
                row=candidate.row,
                cores=cores,
                start_ms=candidate.offset_ms,
                end_ms=candidate.offset_ms + request.duration_ms,
            )
        )

    def _cores_used_by_row(
        self, partition: int, rows: Rows, start_ms: int, end_ms: int, victims: Collection[int]
    ) -> list[int]:
        """Return, for each row, the cores that jobs or reservations hold during the interval."""
        used = [
            cores_of(
                [
                    member
                    for member in row
                    if self.ends_ms[member.job] > start_ms and member.job not in victims
                ]
            )
            for row in rows.layout
        ]
        for reservation in self._reservations[partition]:
            if reservation.start_ms < end_ms and reservation.end_ms > start_ms:
                used[reservation.row] |= reservation.cores
        return used
