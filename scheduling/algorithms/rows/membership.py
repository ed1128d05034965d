"""Running jobs that share cores: their rows, and whose turn it is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import RunningJob, totals
from scheduling.algorithms.resources.cores import across_cluster
from scheduling.algorithms.rows.repack import REPACKS, RowJob
from scheduling.algorithms.rows.rows import Rows, by_tier
from scheduling.algorithms.rows.time_slices import SliceState, advance_slice
from scheduling.algorithms.snapshot import PartitionRules


class StoredRows(NamedTuple):
    """As the last cycle left them, so they may list jobs that have ended."""

    layout: Sequence[Sequence[int]] = ()
    is_dirty: bool = False


class Pauses(NamedTuple):
    turns: dict[int, SliceState]
    displaced: set[int]
    """The jobs that have lent their cores to one that preempted them."""
    switching: list[RunningJob]
    """Those to suspend, and those to resume."""


def rows_of(
    inventory: Inventory,
    runs: Sequence[RunningJob],
    partitions: Mapping[int, PartitionRules],
    kept: Mapping[int, StoredRows],
    *,
    repack: str,
    preempt_by: str,
) -> dict[int, Rows]:
    """Also of a partition that no longer shares cores, for as long as its jobs still do."""
    members, rows = _members(inventory, runs), {}
    mirrored = {run.job for run in runs if run.is_mirrored}
    for key in by_tier({key: rules.tier for key, rules in partitions.items()}):
        sharing, own = partitions[key].oversubscribe, members[key]
        if not own and sharing.use_for(CoreUse.SHARING) is not CoreUse.SHARING:
            continue
        before = kept.get(key, StoredRows())
        layout = [[job for job in row if job not in mirrored] for row in before.layout]
        rows[key] = Rows(
            sharing.row_count(qos_preempts=preempt_by == "qos"),
            [[own.get(job) or RowJob(job, 0, 0) for job in row] for row in layout],
            REPACKS[repack],
        )
        rows[key].is_dirty = before.is_dirty
        for job in {job for row in layout for job in row} - own.keys():
            rows[key].remove(job)
        # Slurm does not tell which row a job is in.
        for job in sorted(mirrored & own.keys()):
            if not rows[key].add(own[job], range(len(rows[key].layout))):
                rows[key].layout.append([own[job]])
    return rows


def pauses(
    inventory: Inventory,
    runs: Sequence[RunningJob],
    before: Mapping[int, SliceState],
    now: float,
    slice_s: int | None,
) -> Pauses:
    """With no `slice_s`, jobs that share cores run together."""
    live = {run.job for run in runs}
    staying = [run for run in runs if run.stop_by is None and not run.is_mirrored]
    displaced = {run.job for run in staying if not live.isdisjoint(run.displaced_by)}
    members = _members(inventory, (run for run in staying if slice_s and run.job not in displaced))
    turns = {
        key: advance_slice(
            own, {job: one.cores for job, one in members[key].items()}, now, slice_s or 0
        )
        for key, own in before.items()
    }
    paused = displaced.union(*(set(own.queue) - set(own.active) for own in turns.values()))
    switching = [run for run in staying if (run.suspended_at is not None) != (run.job in paused)]
    return Pauses(turns, displaced, switching)


def _members(inventory: Inventory, runs: Iterable[RunningJob]) -> dict[int, dict[int, RowJob]]:
    members: dict[int, dict[int, RowJob]] = defaultdict(dict)
    for run in runs:
        if run.use is CoreUse.SHARING:
            cores = across_cluster(inventory, run.placements, run.cores)
            members[run.partition][run.job] = RowJob(run.job, cores, totals(run.shape).cpus)
    return members
