"""The partitions' rows, with the jobs that have ended taken out."""

from scheduling.algorithms.rows.membership import StoredRows, rows_of
from scheduling.algorithms.rows.rows import Rows
from scheduling.models import PartitionRows, QueuePolicy
from scheduling.selectors.load import Load
from scheduling.selectors.rules import partition_rules


def sharing_rows(load: Load, policy: QueuePolicy) -> dict[int, Rows]:
    kept = {own.pk: StoredRows(own.layout, own.is_dirty) for own in PartitionRows.objects.all()}
    return rows_of(
        load.cluster.inventory,
        load.runs,
        partition_rules(),
        kept,
        repack=policy.repack,
        preempt_by=policy.preempt_by,
    )
