"""Changes to nodes that must not pull anything from under a running job."""

from django.core.exceptions import ValidationError
from django.db import transaction

from cluster.algorithms.names import name_fault
from cluster.engines.machine import divided, this_machine
from cluster.formats.nodes_csv import read_nodes
from cluster.formats.text import Source
from cluster.models import EngineName, Node
from cluster.services import NodeRefused, Saved, nodes_changed, save_nodes
from people.models import User
from people.services import audit
from scheduling.selectors.load import current_load


def import_nodes(source: Source, *, dry_run: bool = False) -> Saved:
    by_line = read_nodes(source)
    with transaction.atomic():
        try:
            saved = save_nodes(list(by_line.values()), engine=EngineName.SIMULATED)
            check_running_jobs_fit()
        except NodeRefused as refusal:
            lines = (line for line, spec in by_line.items() if spec.name == refusal.node)
            raise source.error(next(lines, None), refusal.messages[0]) from None
        if any(saved):
            summary = f"{source.name}: {len(saved.added)} added, {len(saved.changed)} changed."
            audit(actor=None, subject="nodes", summary=summary)
        transaction.set_rollback(dry_run)
    return saved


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
