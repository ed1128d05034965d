"""This machine as a node: discovered whole, or divided as an admin declares."""

from dataclasses import asdict, replace

from django.core.exceptions import ValidationError
from django.db import transaction

from cluster.algorithms.inventory import NodeSpec
from cluster.algorithms.names import name_fault
from cluster.discovery.machine import split_into_nodes, this_machine
from cluster.discovery.nvml import DiscoveredGpus, find_gpus
from cluster.models import EngineName, Gpu, MachinePolicy, Node, SlurmLink
from cluster.services.nodes import nodes_changed, save_nodes
from people.models import User
from people.services import audit
from scheduling.services.site.nodes import check_running_jobs_fit


def register_this_machine() -> list[str]:
    """Store this machine's hardware as a node, and return what an admin should know.

    The node stays as it is if its jobs need that.
    """
    try:
        return store_hardware(find_gpus()) if is_discovered() else []
    except ValidationError as error:
        return [f"This machine's hardware has changed, but is left as it was. {error.messages[0]}"]


def is_discovered() -> bool:
    """Say whether this machine's node follows its hardware, rather than what an admin declared."""
    node = Node.objects.filter(engine=EngineName.LOCAL).first()
    # A machine that runs Slurm's commands is no place for jobs that bypass it.
    return node.is_discovered if node else not SlurmLink.current().mode


@transaction.atomic
def store_hardware(discovered: DiscoveredGpus) -> list[str]:
    """Bring this machine's node in line with its hardware, and return the driver's problems.

    Labels, partitions and state are the admin's. The caller has asked the driver, which may take
    seconds and so must not happen under the write lock.
    """
    if not is_discovered():
        return []
    node = Node.objects.filter(engine=EngineName.LOCAL).first()
    spec = _without_kept_resources(this_machine(discovered), MachinePolicy.current())
    if node is None:
        save_nodes([spec], engine=EngineName.LOCAL)
        Node.objects.filter(name=spec.name).update(is_discovered=True)
    else:
        facts = asdict(spec.facts) | {"flops": node.flops}
        Node.objects.filter(pk=node.pk).update(cpus=spec.cpus, memory_mib=spec.memory_mib, **facts)
        node.gpus.all().delete()
        Gpu.objects.bulk_create(Gpu(node=node, **asdict(gpu)) for gpu in spec.gpus)
        nodes_changed()
        check_running_jobs_fit()
    return list(discovered.problems)


def _without_kept_resources(spec: NodeSpec, policy: MachinePolicy) -> NodeSpec:
    """Return the node less the cores, memory and GPUs that the policy keeps from jobs."""
    if policy.kept_cpus >= spec.cpus or policy.kept_memory_mib >= spec.memory_mib:
        hardware = f"{spec.cpus} cores and {spec.memory_mib} MiB"
        raise ValidationError(f"This machine has {hardware}, and must give jobs some of each.")
    return replace(
        spec,
        cpus=spec.cpus - policy.kept_cpus,
        memory_mib=spec.memory_mib - policy.kept_memory_mib,
        gpus=tuple(gpu for gpu in spec.gpus if gpu.index not in policy.kept_indexes),
    )


def divide_this_machine(
    *, parts: int, cpus: int, memory_mib: int | None, gpus: int, gpu_model: str, actor: User | None
) -> list[str]:
    """Replace the local nodes with `parts` equal ones, and return their names.

    Without `memory_mib`, the machine's memory is split evenly.
    """
    if gpu_model and (fault := name_fault(gpu_model)):
        raise ValidationError(f"The GPU model {fault}.")
    machine = this_machine(find_gpus())
    memory_mib = memory_mib or max(1, machine.memory_mib // parts)
    specs = split_into_nodes(
        machine, parts=parts, cpus=cpus, memory_mib=memory_mib, gpus=gpus, gpu_model=gpu_model
    )
    with transaction.atomic():
        local = Node.objects.filter(engine=EngineName.LOCAL)
        if local.filter(allocations__isnull=False).exists():
            raise ValidationError(
                "Jobs are running on this machine. Divide it when they have ended."
            )
        local.delete()
        nodes_changed()
        save_nodes(specs, engine=EngineName.LOCAL)
        audit(actor=actor, subject="nodes", summary=f"Divided this machine into {parts} nodes.")
    return [spec.name for spec in specs]
