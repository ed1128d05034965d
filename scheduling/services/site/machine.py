"""This machine as a node: discovered whole, or divided as an admin declares."""

from dataclasses import asdict, replace

from django.core.exceptions import ValidationError
from django.db import transaction

from cluster.algorithms.inventory import NodeSpec
from cluster.algorithms.names import name_fault
from cluster.discovery.machine import split_into_nodes, this_machine
from cluster.discovery.nvml import DiscoveredGpus, find_gpus
from cluster.models import EngineName, Gpu, MachinePolicy, MaintenanceWindow, Node, SlurmLink
from cluster.selectors import current_cluster
from cluster.services.nodes import delete_nodes, nodes_changed, save_nodes, set_state
from people.models import User
from people.services import audit
from scheduling.selectors.node_warnings import jobs_on, list_jobs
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


def is_divided() -> bool:
    return Node.objects.filter(engine=EngineName.LOCAL, is_discovered=False).exists()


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
        _replace_local_nodes(specs, is_discovered=False)
        audit(actor=actor, subject="nodes", summary=f"Divided this machine into {parts} nodes.")
    return [spec.name for spec in specs]


def join_this_machine(*, actor: User | None) -> str:
    """Undo a division, so that one node follows the hardware again, and return its name."""
    machine = this_machine(find_gpus())
    with transaction.atomic():
        spec = _without_kept_resources(machine, MachinePolicy.current())
        _replace_local_nodes([spec], is_discovered=True)
        audit(actor=actor, subject="nodes", summary="Made this machine one node again.")
    return spec.name


def _replace_local_nodes(specs: list[NodeSpec], *, is_discovered: bool) -> None:
    """Make these the local nodes, with what admins have set on those that there were.

    A node whose name stays keeps its settings. A new one gets those of all the old ones.
    """
    local = Node.objects.filter(engine=EngineName.LOCAL)
    if running := jobs_on(local):
        raise ValidationError(
            f"Jobs are running on this machine: {list_jobs(running)}. Wait until they have ended."
        )
    names = set(local.values_list("name", flat=True))
    old = {node.name: node for node in current_cluster().inventory.nodes if node.name in names}
    windows = list(MaintenanceWindow.objects.filter(nodes__in=local).distinct())
    closed = local.exclude(state=Node.State.UP).first()
    specs = [
        _with_settings_of([old[spec.name]] if spec.name in old else list(old.values()), spec)
        for spec in specs
    ]
    delete_nodes(local.exclude(name__in=[spec.name for spec in specs]))
    added = local.filter(name__in=save_nodes(specs, engine=EngineName.LOCAL).added)
    local.update(is_discovered=is_discovered)
    for window in windows:
        window.nodes.add(*added)
    if closed:
        set_state(added, closed.state, closed.reason)


def _with_settings_of(old: list[NodeSpec], spec: NodeSpec) -> NodeSpec:
    if not old:
        return spec
    return replace(
        spec,
        rack=old[0].rack,
        domain=old[0].domain,
        labels=tuple(sorted({label for node in old for label in node.labels})),
        partitions=tuple(sorted({name for node in old for name in node.partitions})),
        facts=replace(spec.facts, flops=old[0].facts.flops),
    )
