"""Slurm's nodes, partitions and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

from django.db import transaction

from cluster.algorithms.inventory import NodeSpec
from cluster.formats.slurm.conf import SlurmConf
from cluster.formats.slurm.nodes import SlurmNode, SlurmPartition
from cluster.formats.slurm.values import parse_time_s
from cluster.models import NODES, EngineName, Node, Partition, SlurmLink
from cluster.selectors import current_cluster
from cluster.services.nodes import delete_nodes, save_nodes, set_state
from fairshare.algorithms.fair_tree import Ties
from fairshare.models import USAGE, SharePolicy
from live.revisions import bump
from scheduling.models import POLICY, PriorityPolicy
from scheduling.services.site.nodes import save_settings

WEIGHTS: Final = {
    "fairshare": "fairshare",
    "age": "age",
    "size": "jobsize",
    "partition": "partition",
    "qos": "qos",
}


@transaction.atomic
def store_nodes(
    link: SlurmLink,
    nodes: Sequence[SlurmNode],
    partitions: Sequence[SlurmPartition],
    *,
    is_whole: bool,
) -> None:
    """Store Slurm's nodes and partitions, and retire those that it no longer lists.

    Unless every record could be read (`is_whole`), nothing is taken to be gone.
    """
    known = {partition.name for partition in current_cluster().partitions.values()}
    # On a managed site, the rest of a partition's rules are the admin's to set here.
    settings = {
        partition.name: partition.fields
        if link.is_mirror or partition.name not in known
        else {"max_time_s": partition.fields["max_time_s"]}
        for partition in partitions
    }
    save_settings(SlurmConf(partitions=settings), EngineName.SLURM)
    cluster = current_cluster()
    stored = dict(zip(cluster.inventory.names, cluster.inventory.nodes, strict=True))
    save_nodes(
        [_with_admins_facts(record.spec, stored.get(record.spec.name)) for record in nodes],
        engine=EngineName.SLURM,
    )
    listed = {record.spec.name: record for record in nodes}
    for node in current_cluster().nodes:
        if record := listed.get(node.name):
            _set_state(node, record.state, record.reason[:300], is_mirror=link.is_mirror)
        elif node.engine == EngineName.SLURM and is_whole:
            _retire(node)
    unused = Partition.objects.filter(engine=EngineName.SLURM, nodes=None, jobs=None)
    if is_whole and unused.exclude(name__in=settings).delete()[0]:
        bump(NODES)


@transaction.atomic
def store_settings(values: Mapping[str, str], conf: SlurmConf) -> None:
    """Store Slurm's settings and priority weights, and break ties in fair share as it does."""
    save_settings(conf)
    weights = {
        field: int(values.get(f"priorityweight{name}", 0)) for field, name in WEIGHTS.items()
    }
    weights["max_age_s"] = parse_time_s(values.get("prioritymaxage", "7-0")) or 1
    if not PriorityPolicy.objects.filter(**weights).exists():
        PriorityPolicy(**weights).save()
        bump(POLICY)
    if (shares := SharePolicy.current()).ties != Ties.SLURM:
        shares.ties = Ties.SLURM
        shares.save()
        bump(USAGE)


def _with_admins_facts(spec: NodeSpec, stored: NodeSpec | None) -> NodeSpec:
    """Keep the host facts that an admin entered, since Slurm knows no driver or processor model."""
    if stored is None:
        return spec
    from_slurm = {
        name: value for name in ("os", "cpu_arch") if (value := getattr(spec.facts, name))
    }
    return replace(spec, facts=replace(stored.facts, **from_slurm))


def _set_state(node: Node, state: str, reason: str, *, is_mirror: bool) -> None:
    """Store Slurm's state for a node, unless an admin has closed it on a managed site."""
    is_closed_by_admin = (
        node.state != Node.State.UP and not node.is_closed_by_slurm and not is_mirror
    )
    if not is_closed_by_admin and (node.state, node.reason) != (state, reason):
        is_closed = state != Node.State.UP
        set_state(Node.objects.filter(pk=node.pk), state, reason, is_closed_by_slurm=is_closed)


def _retire(node: Node) -> None:
    """Delete a node that Slurm no longer lists, or mark it down while jobs hold it."""
    if node.allocations.exists():
        _set_state(node, Node.State.DOWN, "Slurm no longer lists it.", is_mirror=True)
    else:
        delete_nodes(Node.objects.filter(pk=node.pk))
