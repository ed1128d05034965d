"""Draining, resuming and retiring nodes, and retiring partitions."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from cluster.formats.host_lists import fold_hosts, hosts_in_brief
from cluster.models import EngineName, MaintenanceWindow, Node, Partition, SlurmLink
from cluster.services.nodes import delete_nodes, nodes_changed, set_state
from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms.jobs.lifecycle import LIVE
from scheduling.models import POLICY, Job, PartitionRows, PartitionStrategy
from scheduling.selectors.node_warnings import (
    jobs_needing_closed_nodes,
    jobs_on,
    layout_warnings,
    list_jobs,
    still_running_on,
)


class Report(NamedTuple):
    """What was done, and what follows from it."""

    summary: str
    warnings: Sequence[str]


@transaction.atomic
def drain_nodes(names: Collection[str], *, reason: str, actor: User | None) -> Report:
    """Keep new jobs off the nodes. Those already on them run on."""
    nodes = _nodes_named(names)
    set_state(nodes, Node.State.DRAINED, reason)
    warnings = still_running_on(nodes) + jobs_needing_closed_nodes() + _overruled_by_slurm(nodes)
    return Report(_audited("Drained", names, actor, note=reason), warnings)


@transaction.atomic
def resume_nodes(names: Collection[str], *, actor: User | None) -> Report:
    """Let the nodes take jobs again."""
    nodes = _nodes_named(names)
    set_state(nodes, Node.State.UP)
    warnings = jobs_needing_closed_nodes() + _overruled_by_slurm(nodes)
    return Report(_audited("Resumed", names, actor), warnings)


@transaction.atomic
def retire_nodes(names: Collection[str], *, actor: User | None, dry_run: bool = False) -> Report:
    """Remove nodes that hold no job. The history of their jobs stays."""
    nodes = _nodes_named(names)
    if running := jobs_on(nodes):
        busy = set(nodes.filter(allocations__isnull=False).values_list("name", flat=True))
        raise ValidationError(
            f"Still running on {hosts_in_brief(busy)}: {list_jobs(running)}. "
            "Drain the nodes, and retire them once their jobs have ended."
        )
    warnings, known = _comes_back(nodes), set(layout_warnings())
    if nodes.filter(is_discovered=True).exists():
        warnings.append("This machine comes back at the next start. Drain it to keep jobs off it.")
    windows = list(MaintenanceWindow.objects.filter(nodes__in=nodes).values_list("pk", flat=True))
    delete_nodes(nodes)
    emptied = MaintenanceWindow.objects.filter(pk__in=windows, closes_all=False, nodes=None)
    warnings += [f"The maintenance window “{window}” is left with no node." for window in emptied]
    warnings += [warning for warning in layout_warnings() if warning not in known]
    report = Report(_audited("Retired", names, actor), warnings)
    transaction.set_rollback(dry_run)
    return report


@transaction.atomic
def retire_partitions(
    names: Collection[str], *, actor: User | None, dry_run: bool = False
) -> Report:
    """Take partitions that have no live job out of use. Their jobs and reports still name them."""
    partitions = Partition.objects.filter(name__in=names, is_retired=False)
    if unknown := set(names) - set(partitions.values_list("name", flat=True)):
        raise ValidationError(f"There is no partition {', '.join(sorted(unknown))}.")
    live = Job.objects.filter(partition__in=partitions, state__in=LIVE)
    if ids := sorted({parent or job for job, parent in live.values_list("id", "parent")}):
        raise ValidationError(
            f"Still waiting or running there: {list_jobs(ids)}. "
            "A partition can be retired once its jobs have ended or been cancelled."
        )
    warnings, known = _comes_back(partitions), set(layout_warnings())
    if partitions.filter(is_default=True).exists():
        warnings.append("The site is left with no default partition.")
    for model in (Node.partitions.through, PartitionStrategy, PartitionRows):
        model.objects.filter(partition__in=partitions).delete()
    partitions.update(is_retired=True, is_default=False)
    bump(POLICY)
    nodes_changed()
    warnings += [warning for warning in layout_warnings() if warning not in known]
    summary = f"Retired {', '.join(sorted(names))}."
    audit(actor=actor, subject="partitions", summary=summary)
    transaction.set_rollback(dry_run)
    return Report(summary, warnings)


def _nodes_named(names: Collection[str]) -> QuerySet[Node]:
    nodes = Node.objects.filter(name__in=names)
    if unknown := set(names) - set(nodes.values_list("name", flat=True)):
        raise ValidationError(f"There is no node {hosts_in_brief(unknown)}.")
    return nodes


def _audited(verb: str, names: Collection[str], actor: User | None, note: str = "") -> str:
    """Write every name into the audit log, and return a brief form of the entry."""
    entry = f"{verb} {', '.join(fold_hosts(names))}. {note}"
    audit(actor=actor, subject="nodes", summary=entry.strip())
    return f"{verb} {hosts_in_brief(names)}. {note}".strip()


def _overruled_by_slurm(nodes: QuerySet[Node]) -> list[str]:
    if SlurmLink.current().is_mirror and nodes.filter(engine=EngineName.SLURM).exists():
        return ["Slurm decides on a mirror, so its next reading undoes this. Use scontrol."]
    return []


def _comes_back(rows: QuerySet[Node] | QuerySet[Partition]) -> list[str]:
    if rows.filter(engine=EngineName.SLURM).exists():
        return ["Whatever Slurm still lists comes back at its next reading."]
    return []
