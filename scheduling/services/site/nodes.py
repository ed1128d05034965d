"""Changes to nodes that must not pull anything from under a running job."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.db.models import Model

from cluster.formats.nodes_csv import read_nodes
from cluster.formats.slurm.conf import SlurmConf, is_slurm_conf, read_slurm_conf
from cluster.formats.slurm.nodes import kind_of_reply, read_partitions
from cluster.formats.slurm.nodes import read_nodes as read_slurm_nodes
from cluster.formats.text import Source
from cluster.models import NODES, EngineName, Partition
from cluster.services.nodes import NodeRefused, SavedNodes, save_nodes
from fairshare.models import USAGE, SharePolicy
from live.revisions import bump
from people.services import audit
from scheduling.models import POLICY, QueuePolicy
from scheduling.selectors.load import current_load
from scheduling.selectors.stranded import jobs_now_refused


def import_nodes(source: Source, *, dry_run: bool = False) -> SavedNodes:
    """Store simulated nodes and settings from a CSV file, a slurm.conf or a reply of Slurm's."""
    conf = _conf_from_slurm_reply(source) or (
        read_slurm_conf(source) if is_slurm_conf(source) else None
    )
    if conf:
        specs = list(conf.nodes.values())
        origins = {name: (line.source, line.number) for name, line in conf.lines.items()}
    else:
        by_line = read_nodes(source)
        specs = list(by_line.values())
        origins = {spec.name: (source, line) for line, spec in by_line.items()}
    with transaction.atomic():
        try:
            settings = save_settings(conf) if conf else []
            saved = save_nodes(specs, engine=EngineName.SIMULATED)._replace(settings=settings)
            check_running_jobs_fit()
        except NodeRefused as refusal:
            origin, line = origins.get(refusal.node, (source, None))
            raise origin.error(line, refusal.messages[0]) from None
        if any(saved):
            summary = f"{source.name}: {len(saved.added)} added, {len(saved.changed)} changed."
            audit(actor=None, subject="nodes", summary=" ".join([summary, *settings]))
            source.warnings.extend(jobs_now_refused())
        transaction.set_rollback(dry_run)
    return saved


def _conf_from_slurm_reply(source: Source) -> SlurmConf | None:
    """Read Slurm's listing of nodes or of partitions. Return None if the source is neither.

    Nodes name their partitions, and a listing of partitions brings their settings.
    """
    match kind_of_reply(source):
        case "nodes":
            return SlurmConf({node.spec.name: node.spec for node in read_slurm_nodes(source)})
        case "partitions":
            return SlurmConf(
                partitions={
                    partition.name: partition.fields for partition in read_partitions(source)
                }
            )
    return None


def save_settings(conf: SlurmConf, engine: str = EngineName.SIMULATED) -> list[str]:
    """Store the partitions and policies, and return a sentence for each that changed."""
    stored = Partition.objects.in_bulk(field_name="name")
    rows: list[tuple[Model, str, Mapping[str, Any]]] = [
        (stored.get(name) or Partition(name=name, engine=engine), f"Partition {name}", fields)
        for name, fields in conf.partitions.items()
    ]
    rows.append((QueuePolicy.current(), "Queue", conf.queue))
    if conf.half_life_s is not None:
        rows.append((SharePolicy.current(), "Usage", {"half_life_s": conf.half_life_s}))
    sentences = []
    for row, subject, fields in rows:
        changed = {name: value for name, value in fields.items() if getattr(row, name) != value}
        if changed or (isinstance(row, Partition) and not row.pk):
            vars(row).update(changed)
            row.save()
            listed = ", ".join(f"{name} {value}" for name, value in changed.items())
            sentences.append(f"{subject}: {listed or 'added'}.")
    if sentences:
        bump(NODES, POLICY, USAGE)
    return sentences


def check_running_jobs_fit() -> None:
    """Raise NodeRefused if a node, as now stored, lacks something that running jobs hold."""
    for name in sorted(current_load().undersized_nodes):
        raise NodeRefused(name, "would lose cores, memory or GPUs that running jobs hold")
