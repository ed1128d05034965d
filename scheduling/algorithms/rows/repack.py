"""Ways to move jobs between a partition's rows. A job's cores never change."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Final, NamedTuple

# Colouring takes time that grows with the square of the jobs.
MAX_COLOURED: Final = 300


class RowJob(NamedTuple):
    """A job in a row, with the cores that it holds."""

    job: int
    cores: int
    """A bit for each core, numbered across the cluster in node order."""
    cpus: int


RowLayout = list[list[RowJob]]
Repack = Callable[[RowLayout], RowLayout]


def cores_of(row: list[RowJob]) -> int:
    return reduce(or_, (member.cores for member in row), 0)


def rows_used(layout: RowLayout) -> int:
    return sum(map(bool, layout))


def row_order(loads: list[int]) -> list[int]:
    """Return the rows' indices, fullest first, by Slurm's sort.

    That sort is not stable, and Slurm's repack depends on that.
    """
    order = list(range(len(loads)))
    for position in range(len(order)):
        for later in range(position + 1, len(order)):
            if loads[order[later]] > loads[order[position]]:
                order[position], order[later] = order[later], order[position]
    return order


def sorted_rows(layout: RowLayout) -> RowLayout:
    """Return the rows with the fullest first."""
    return [layout[row] for row in row_order([cores_of(row).bit_count() for row in layout])]


def slurm_repack(before: RowLayout) -> RowLayout:
    """Repack by first fit in order of lowest core. It may use more rows than before."""
    if len(before) == 1:
        return before
    layout: RowLayout = [[] for _ in before]
    used = [0] * len(before)
    members = [member for row in before for member in row]
    for member in sorted(members, key=lambda m: ((m.cores & -m.cores).bit_length(), m.cpus)):
        row = next((row for row, cores in enumerate(used) if not cores & member.cores), None)
        if row is None:
            return before
        layout[row].append(member)
        used[row] |= member.cores
        order = row_order([cores.bit_count() for cores in used])
        layout, used = [layout[row] for row in order], [used[row] for row in order]
    return layout


def fewest_rows(before: RowLayout) -> RowLayout:
    """Repack as Slurm does, unless leaving the jobs in place or colouring takes fewer rows."""
    layouts = [slurm_repack(before), before]
    if sum(map(len, before)) <= MAX_COLOURED:
        coloured = _coloured([member for row in before for member in row])
        layouts.append(coloured + [[] for _ in before[len(coloured) :]])
    return sorted_rows(min(layouts, key=rows_used))


def _coloured(members: list[RowJob]) -> RowLayout:
    """Assign rows by DSATUR: the next job is the one that the most rows already turn away."""
    overlapping = [
        [n for n, peer in enumerate(members) if member.cores & peer.cores] for member in members
    ]
    barred: list[set[int]] = [set() for _ in members]
    waiting = set(range(len(members)))
    layout: RowLayout = []
    while waiting:
        chosen = max(waiting, key=lambda n: (len(barred[n]), len(overlapping[n]), -n))
        waiting.remove(chosen)
        row = min(set(range(len(layout) + 1)) - barred[chosen])
        layout += [[]] if row == len(layout) else []
        layout[row].append(members[chosen])
        for neighbour in overlapping[chosen]:
            barred[neighbour].add(row)
    return layout


REPACKS: Final[dict[str, Repack]] = {"fewest": fewest_rows, "slurm": slurm_repack}
