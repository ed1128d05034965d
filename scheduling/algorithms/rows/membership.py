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
    """A partition's rows as the last cycle left them, so they may list jobs that have ended."""

    layout: Sequence[Sequence[int]] = ()
    is_dirty: bool = False


def rows_of(
    inventory: Inventory,
    runs: Sequence[RunningJob],
    partitions: Mapping[int, PartitionRules],
    stored: Mapping[int, StoredRows],
    policy: SchedulingPolicy,
) -> dict[int, Rows]:
    """Return the rows of each partition that shares cores, brought in line with the runs.

    A partition that no longer shares cores has rows too, for as long as its jobs still do.
    """
    jobs_by_partition, rows = row_jobs(inventory, runs), {}
    mirrored = {run.job for run in runs if run.is_mirrored}
    for partition in by_tier({partition: rules.tier for partition, rules in partitions.items()}):
        oversubscribe, members = partitions[partition].oversubscribe, jobs_by_partition[partition]
        if not members and not partitions[partition].may_share_cores:
            continue
        stored_rows = stored.get(partition, StoredRows())
        layout = [[job for job in row if job not in mirrored] for row in stored_rows.layout]
        rows[partition] = Rows(
            oversubscribe.row_count(qos_preempts=policy.preempt_by == "qos"),
            [[members.get(job) or RowJob(job, 0, 0) for job in row] for row in layout],
            REPACKS[policy.repack],
        )
        rows[partition].is_dirty = stored_rows.is_dirty
        for job in {job for row in layout for job in row} - members.keys():
            rows[partition].remove(job)
        # Slurm does not tell which row a job is in.
        for job in sorted(mirrored & members.keys()):
            if not rows[partition].add(members[job], range(len(rows[partition].layout))):
                rows[partition].layout.append([members[job]])
    return rows


def row_jobs(inventory: Inventory, runs: Iterable[RunningJob]) -> dict[int, dict[int, RowJob]]:
    """Return the running jobs that share cores, by partition and then by job."""
    members: dict[int, dict[int, RowJob]] = defaultdict(dict)
    for run in runs:
        if run.core_use is CoreUse.SHARING:
            cores = across_cluster(inventory, run.placements, run.cores)
            members[run.partition][run.job] = RowJob(run.job, cores, totals(run.shape).cpus)
    return members
