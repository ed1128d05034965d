"""Changes to nodes that must not pull anything from under a running job."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model

from cluster.algorithms.names import name_fault
from cluster.engines.machine import divided, this_machine
from cluster.formats.nodes_csv import read_nodes
from cluster.formats.slurm_conf import SlurmConf, is_slurm_conf, read_slurm_conf
from cluster.formats.text import Source
from cluster.models import NODES, EngineName, Node, Partition
from cluster.services import NodeRefused, Saved, nodes_changed, save_nodes
from fairshare.models import USAGE, SharePolicy
from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.models import POLICY, QueuePolicy
from scheduling.selectors.load import current_load
from scheduling.selectors.stranded import stranded_jobs


def import_nodes(source: Source, *, dry_run: bool = False) -> Saved:
    conf = read_slurm_conf(source) if is_slurm_conf(source) else None
    if conf:
        specs = list(conf.nodes.values())
        origins = {name: (line.source, line.number) for name, line in conf.lines.items()}
    else:
        by_line = read_nodes(source)
        specs = list(by_line.values())
        origins = {spec.name: (source, line) for line, spec in by_line.items()}
    with transaction.atomic():
        try:
            settings = _save_settings(conf) if conf else []
            saved = save_nodes(specs, engine=EngineName.SIMULATED)._replace(settings=settings)
            check_running_jobs_fit()
        except NodeRefused as refusal:
            origin, line = origins.get(refusal.node, (source, None))
            raise origin.error(line, refusal.messages[0]) from None
        if any(saved):
            summary = f"{source.name}: {len(saved.added)} added, {len(saved.changed)} changed."
            audit(actor=None, subject="nodes", summary=" ".join([summary, *settings]))
            source.warnings.extend(stranded_jobs())
        transaction.set_rollback(dry_run)
    return saved


def _save_settings(conf: SlurmConf) -> list[str]:
    """A sentence for each partition or policy that changed."""
    stored = Partition.objects.in_bulk(field_name="name")
    rows: list[tuple[Model, str, Mapping[str, Any]]] = [
        (stored.get(name) or Partition(name=name), f"Partition {name}", fields)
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


@transaction.atomic
def divide_this_machine(
    *, parts: int, cpus: int, memory_mib: int | None, gpus: int, gpu_model: str, actor: User | None
) -> list[str]:
    """Replace the local nodes. Without a figure, the machine's memory is split evenly."""
    local = Node.objects.filter(engine=EngineName.LOCAL)
    if local.filter(allocations__isnull=False).exists():
        raise ValidationError("Jobs are running on this machine. Divide it when they have ended.")
    if gpu_model and (fault := name_fault(gpu_model)):
        raise ValidationError(f"The GPU model {fault}.")
    machine = this_machine()
    memory_mib = memory_mib or max(1, machine.memory_mib // parts)
    specs = divided(
        machine, parts=parts, cpus=cpus, memory_mib=memory_mib, gpus=gpus, gpu_model=gpu_model
    )
    local.delete()
    nodes_changed()
    save_nodes(specs, engine=EngineName.LOCAL)
    audit(actor=actor, subject="nodes", summary=f"Divided this machine into {parts} nodes.")
    return [spec.name for spec in specs]


def check_running_jobs_fit() -> None:
    for name in sorted(current_load().too_small):
        raise NodeRefused(name, "would lose cores, memory or GPUs that running jobs hold")
