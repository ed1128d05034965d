"""The partitions' rows, with the jobs that have ended taken out."""

from collections import defaultdict
from collections.abc import Iterable

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.cores import across_cluster
from scheduling.algorithms.repack import REPACKS, Member
from scheduling.algorithms.rows import Rows, by_tier
from scheduling.algorithms.tasks import RunningJob, totals
from scheduling.models import PartitionRows, QueuePolicy
from scheduling.selectors.load import Load
from scheduling.selectors.rules import partition_rules


def members_by_partition(load: Load, runs: Iterable[RunningJob]) -> dict[int, dict[int, Member]]:
    members: dict[int, dict[int, Member]] = defaultdict(dict)
    for run in runs:
        cores = across_cluster(load.cluster.inventory, run.slots, run.cores)
        members[run.partition][run.job] = Member(run.job, cores, totals(run.shape).cpus)
    return members


def sharing_rows(load: Load, policy: QueuePolicy) -> dict[int, Rows]:
    """Also of a partition that no longer shares cores, for as long as its jobs still do."""
    members = members_by_partition(load, (run for run in load.runs if run.use is CoreUse.SHARING))
    stored, partitions, rows = PartitionRows.objects.in_bulk(), partition_rules(), {}
    mirrored = {run.job for run in load.runs if run.is_mirrored}
    for key in by_tier({key: rules.tier for key, rules in partitions.items()}):
        sharing, own = partitions[key].oversubscribe, members[key]
        if not own and sharing.use_for(CoreUse.SHARING) is not CoreUse.SHARING:
            continue
        kept = stored.get(key) or PartitionRows()
        layout = [[job for job in row if job not in mirrored] for row in kept.layout]
        rows[key] = Rows(
            sharing.row_count(qos_preempts=policy.preempt_by == QueuePolicy.PreemptBy.QOS),
            [[own.get(job) or Member(job, 0, 0) for job in row] for row in layout],
            REPACKS[policy.repack],
        )
        rows[key].is_dirty = kept.is_dirty
        for job in {job for row in layout for job in row} - own.keys():
            rows[key].remove(job)
        # Slurm does not tell which row a job is in.
        for job in sorted(mirrored & own.keys()):
            if not rows[key].add(own[job], range(len(rows[key].layout))):
                rows[key].layout.append([own[job]])
    return rows
