"""Writes to partitions that need not look at jobs."""

from cluster.models import NODES, Partition
from live.revisions import bump


def partition_in_use(name: str, engine: str) -> Partition:
    """Return the partition of this name. If it is unknown or retired, it starts afresh."""
    partition = Partition.objects.filter(name=name).first()
    if not partition or partition.is_retired:
        partition = Partition(pk=partition.pk if partition else None, name=name, engine=engine)
        partition.save()
        bump(NODES)
    return partition


def end_other_defaults(default: Partition) -> list[str]:
    """If this partition is a default, leave it the only one, and name each that was."""
    if not default.is_default:
        return []
    others = Partition.objects.filter(is_default=True).exclude(pk=default.pk)
    sentences = [f"Partition {default} is now the default, in place of {old}." for old in others]
    if others.update(is_default=False):
        bump(NODES)
    return sentences
