"""Which row of its partition each running job that shares cores is in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.policy import PartitionRules, SchedulingPolicy
from scheduling.algorithms.resources.cores import across_cluster
from scheduling.algorithms.rows.repack import REPACKS, RowJob
from scheduling.algorithms.rows.rows import Rows, by_tier


class StoredRows(NamedTuple):
    """As the last cycle left them, so they may list jobs that have ended."""

    layout: Sequence[Sequence[int]] = ()
    is_dirty: bool = False


def rows_of(
    inventory: Inventory,
    runs: Sequence[RunningJob],
    partitions: Mapping[int, PartitionRules],
    kept: Mapping[int, StoredRows],
    policy: SchedulingPolicy,
) -> dict[int, Rows]:
    """Also of a partition that no longer shares cores, for as long as its jobs still do."""
    members, rows = row_jobs(inventory, runs), {}
    mirrored = {run.job for run in runs if run.is_mirrored}
    for key in by_tier({key: rules.tier for key, rules in partitions.items()}):
        sharing, own = partitions[key].oversubscribe, members[key]
        if not own and not partitions[key].may_share_cores:
            continue
        before = kept.get(key, StoredRows())
        layout = [[job for job in row if job not in mirrored] for row in before.layout]
        rows[key] = Rows(
            sharing.row_count(qos_preempts=policy.preempt_by == "qos"),
            [[own.get(job) or RowJob(job, 0, 0) for job in row] for row in layout],
            REPACKS[policy.repack],
        )
        rows[key].is_dirty = before.is_dirty
        for job in {job for row in layout for job in row} - own.keys():
            rows[key].remove(job)
        # Slurm does not tell which row a job is in.
        for job in sorted(mirrored & own.keys()):
            if not rows[key].add(own[job], range(len(rows[key].layout))):
                rows[key].layout.append([own[job]])
    return rows


def row_jobs(inventory: Inventory, runs: Iterable[RunningJob]) -> dict[int, dict[int, RowJob]]:
    members: dict[int, dict[int, RowJob]] = defaultdict(dict)
    for run in runs:
        if run.use is CoreUse.SHARING:
            cores = across_cluster(inventory, run.placements, run.cores)
            members[run.partition][run.job] = RowJob(run.job, cores, totals(run.shape).cpus)
    return members
