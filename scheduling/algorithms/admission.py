"""Which nodes a job may use, and whether it could ever run on them."""

from cluster.algorithms.inventory import Inventory, Mask
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.tasks import Shape, TaskGroup, Totals
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.limits import SiteLimits
from scheduling.algorithms.placement.strategies.base import Tuning, constrain
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.policy import PartitionRules
from scheduling.algorithms.resources.capacity import Capacity


def why_barred(
    limits: SiteLimits, partition: PartitionRules, job: WaitingJob, total: Totals
) -> str | None:
    """Why the partition's rules or a limit would never let the job run."""
    longest_s = partition.max_time_s
    if longest_s and (job.limit_s or longest_s + 1) > longest_s:
        longest = wording.exact_duration(longest_s)
        return f"may run longer than the {longest} that partition {partition.name} allows"
    if partition.allowed_accounts and partition.allowed_accounts.isdisjoint(
        limits.accounts_above(job.association)
    ):
        accounts = wording.listed(sorted(partition.allowed_accounts))
        return f"is for partition {partition.name}, which is only open to {accounts} and below"
    for applied in limits.of(job.association, job.qos):
        if cause := applied.why_never(total, job.limit_s):
            return cause
    return None


def why_never(idle: Capacity, shape: Shape, partition: str) -> str | None:
    """Why the job would not fit even if the partition were empty and all of it up."""
    nodes = idle.inventory.in_partition(partition)
    if not nodes.any():
        return f"is for partition {partition}, which has no nodes"
    constrained = constrain(idle.inventory, shape, nodes)
    for group, allowed in zip(*constrained, strict=True):
        cause = _why_no_node(idle.inventory, group, nodes, allowed)
        if cause := cause or _why_too_large(idle, group, allowed):
            return f"{cause} (partition {partition})"
    if len(shape) > 1 and BestFit(Tuning()).place(idle, [constrained]) is None:
        return f"has groups of tasks that do not fit partition {partition} all at once"
    return None


def _why_no_node(inventory: Inventory, task: TaskGroup, nodes: Mask, allowed: Mask) -> str | None:
    for name in task.nodes:
        if not (inventory.named([name]) & nodes).any():
            return f"asks for node {name}, which is not there"
    for label in task.labels:
        if not (inventory.with_label(label) & nodes).any():
            return f"asks for label {label}, which no node has"
    if not allowed.any():
        return "asks for labels and nodes that no one node satisfies"
    if task.gpu_models and not inventory.gpus_of(task.gpu_models)[allowed].any():
        present = [model for model in inventory.models if inventory.gpus_of([model])[allowed].any()]
        offered = ", ".join(sorted(filter(None, present))) or "none"
        return f"asks for GPU model {' or '.join(task.gpu_models)}; the models are: {offered}"
    return None


def _why_too_large(idle: Capacity, task: TaskGroup, allowed: Mask) -> str | None:
    inventory = idle.inventory
    if task.gpus:
        memory_mib = (inventory.gpu_memory_mib * inventory.gpus_of(task.gpu_models))[allowed].max()
        if 0 < memory_mib < task.gpu_memory_mib:
            asked, largest = wording.memory(task.gpu_memory_mib), wording.memory(memory_mib)
            return f"asks for {asked} of GPU memory; the largest GPU has {largest}"
        if (most := idle.usable_gpus(task)[allowed].sum(axis=1).max()) < task.gpus:
            return f"asks for {wording.gpus(task)} on one node; the largest has {most}"
    if (most := inventory.cpus[allowed].max()) < task.cpus:
        return f"asks for {task.cpus} cores on one node; the largest has {most}"
    if (most := inventory.memory_mib[allowed].max()) < task.memory_mib:
        asked, largest = wording.memory(task.memory_mib), wording.memory(most)
        return f"asks for {asked} of memory on one node; the largest has {largest}"
    room = int(idle.room(task)[allowed].sum())
    if not room:
        return f"asks for {wording.needs(task)} on one node; no node has all of that"
    if room < task.size:
        return f"asks for {task.size} tasks of {wording.needs(task)}; at most {room} fit at once"
    return None
