"""Moving jobs between a partition's rows. A job's cores never change."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Final, NamedTuple

# Colouring takes time that grows with the square of the jobs.
MAX_COLOURED: Final = 300


class RowJob(NamedTuple):
    job: int
    cores: int
    """A bit for each core, numbered across the cluster in node order."""
    cpus: int


Layout = list[list[RowJob]]
Repack = Callable[[Layout], Layout]


def cores_of(row: list[RowJob]) -> int:
    return reduce(or_, (member.cores for member in row), 0)


def rows_used(layout: Layout) -> int:
    return sum(map(bool, layout))


def row_order(loads: list[int]) -> list[int]:
    """Slurm's sort, fullest first. It is not stable, and its repack depends on that."""
    order = list(range(len(loads)))
    for position in range(len(order)):
        for later in range(position + 1, len(order)):
            if loads[order[later]] > loads[order[position]]:
                order[position], order[later] = order[later], order[position]
    return order


def sorted_rows(layout: Layout) -> Layout:
    return [layout[row] for row in row_order([cores_of(row).bit_count() for row in layout])]


def slurm_repack(before: Layout) -> Layout:
    """First fit by lowest core. It may end with more rows than it began with."""
    if len(before) == 1:
        return before
    layout: Layout = [[] for _ in before]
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


def fewest_rows(before: Layout) -> Layout:
    """Slurm's way, unless leaving the jobs where they are or colouring takes fewer rows."""
    layouts = [slurm_repack(before), before]
    if sum(map(len, before)) <= MAX_COLOURED:
        coloured = _coloured([member for row in before for member in row])
        layouts.append(coloured + [[] for _ in before[len(coloured) :]])
    return sorted_rows(min(layouts, key=rows_used))


def _coloured(members: list[RowJob]) -> Layout:
    """DSATUR: the next job is the one that the most rows already turn away."""
    rivals = [[n for n, other in enumerate(members) if one.cores & other.cores] for one in members]
    barred: list[set[int]] = [set() for _ in members]
    waiting = set(range(len(members)))
    layout: Layout = []
    while waiting:
        chosen = max(waiting, key=lambda n: (len(barred[n]), len(rivals[n]), -n))
        waiting.remove(chosen)
        row = min(set(range(len(layout) + 1)) - barred[chosen])
        layout += [[]] * (row == len(layout))
        layout[row].append(members[chosen])
        for rival in rivals[chosen]:
            barred[rival].add(row)
    return layout


REPACKS: Final[dict[str, Repack]] = {"fewest": fewest_rows, "slurm": slurm_repack}
