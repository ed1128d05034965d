"""The partitions' rows, with the jobs that have ended taken out."""

from scheduling.algorithms.policy import SchedulingPolicy
from scheduling.algorithms.rows.membership import StoredRows, rows_of
from scheduling.algorithms.rows.rows import Rows
from scheduling.models import PartitionRows
from scheduling.selectors.load import Load
from scheduling.selectors.rules import partition_rules


def sharing_rows(load: Load, policy: SchedulingPolicy) -> dict[int, Rows]:
    """Return the rows of each partition whose jobs may share cores."""
    stored = {row.pk: StoredRows(row.layout, row.is_dirty) for row in PartitionRows.objects.all()}
    return rows_of(load.cluster.inventory, load.runs, partition_rules(), stored, policy)
