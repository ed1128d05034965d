"""Slurm's partition rows. Jobs in one row never overlap, so n rows allow n jobs on a core."""

from collections.abc import Iterable, Mapping

from cluster.algorithms.inventory import Mask
from scheduling.algorithms.rows.repack import (
    Repack,
    RowJob,
    RowLayout,
    cores_of,
    fewest_rows,
    sorted_rows,
)


class Rows:
    """One partition's rows, which are repacked lazily after jobs leave."""

    def __init__(
        self, count: int, layout: RowLayout | None = None, repack: Repack = fewest_rows
    ) -> None:
        """Copy the layout, with any rows beyond `count` that hold jobs.

        The partition may have had more rows when those jobs started.
        """
        rows = [list(row) for number, row in enumerate(layout or []) if row or number < count]
        self.layout = rows + [[] for _ in range(count - len(rows))]
        self.count, self.repack = count, repack
        self.is_dirty = False

    def add(self, member: RowJob, among: Iterable[int] | None = None) -> bool:
        """Add the job to the first row that it does not overlap. Return False if there is none."""
        self.refresh()
        for row in range(self.count) if among is None else among:
            if not cores_of(self.layout[row]) & member.cores:
                self.layout[row].append(member)
                return True
        return False

    def remove(self, job: int) -> None:
        """Remove the job. The repack waits for the next use, so that several removals cost one."""
        self.layout = [[member for member in row if member.job != job] for row in self.layout]
        self.is_dirty = len(self.layout) > 1

    def refresh(self) -> None:
        """Repack the rows if a job has left since the last repack."""
        if self.is_dirty:
            self.layout, self.is_dirty = self.repack(self.layout), False

    def sort(self) -> None:
        self.layout = sorted_rows(self.layout)

    def copy(self) -> "Rows":
        clone = Rows(self.count, self.layout, self.repack)
        clone.is_dirty = self.is_dirty
        return clone

    def jobs(self) -> list[list[int]]:
        """Return the jobs' ids, row by row."""
        return [[member.job for member in row] for row in self.layout]


def by_tier(tiers: Mapping[int, int]) -> list[int]:
    """Return the partitions, highest tier first. Ties keep the order of the configuration."""
    return sorted(tiers, key=lambda partition: -tiers[partition])


def copy_rows_for(
    rows: Mapping[int, Rows], nodes: Mapping[int, Mask], among: Mask
) -> dict[int, Rows]:
    """Return independent copies of the rows of the partitions that have a candidate node."""
    copies = {}
    for partition, partition_rows in rows.items():
        if (nodes[partition] & among).any():
            partition_rows.refresh()
            copies[partition] = partition_rows.copy()
    return copies
