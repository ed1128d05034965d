"""Live runs, as their engines take them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cluster.algorithms.inventory import Inventory
from cluster.engines.protocol import JobMetadata, Launch, TaskLaunch
from cluster.models import NODES
from cluster.selectors import current_cluster
from live.revisions import per_revision
from scheduling.algorithms.jobs.arrays import Array
from scheduling.models import MIRRORED, Allocation, Job, Run


def launches_after(run_id: int) -> Iterator[tuple[Run, Callable[[], Launch]]]:
    """In order of id. Each is put together when it is called for, so that a fault is its own."""
    new = Run.objects.filter(ended_at=None, id__gt=run_id).exclude(engine=MIRRORED)
    tasks = defaultdict(list)
    for task in Allocation.objects.filter(run__in=new):
        tasks[task.run_id].append(task)
    nodes = current_cluster().inventory, _first_cores()
    for run in new.select_related("job__user", "job__partition", "job__parent"):
        yield run, partial(_launch, run, tasks[run.pk], *nodes)


def _launch(
    run: Run, held: list[Allocation], inventory: Inventory, first_cores: dict[str, int]
) -> Launch:
    job = run.job
    tasks = [
        TaskLaunch(
            task.task,
            task.node_name,
            task.gpus,
            [first_cores[task.node_name] + core for core in task.cores],
            task.memory_mib,
            _gpu_model(task, inventory),
        )
        for task in held
    ]
    return Launch(
        run_id=run.pk,
        job_id=job.pk,
        started_at=run.started_at.timestamp(),
        time_limit_s=job.time_limit_s,
        command=job.parent_or_self.command,
        duration_s=job.duration_s,
        tasks=tasks,
        suspended_s=run.suspended_s,
        suspended_at=run.suspended_at.timestamp() if run.suspended_at else None,
        exec_spec=job.exec_spec,
        metadata=_metadata(job, run),
        unix_user=job.user.unix_user,
        fault_rate=_fault_rate(tasks) if job.parent_or_self.replicas else 0,
    )


@per_revision(NODES)
def _first_cores() -> dict[str, int]:
    """A divided machine's nodes take its cores in turn."""
    first, counted = {}, Counter[str]()
    for node in current_cluster().nodes:
        first[node.name] = counted[node.engine]
        counted[node.engine] += node.cpus
    return first


def _gpu_model(task: Allocation, inventory: Inventory) -> str:
    """Empty unless all of its GPUs are of one."""
    gpus = inventory.nodes[inventory.position[task.node_name]].gpus
    models = {gpu.model for gpu in gpus if gpu.index in task.gpus}
    return models.pop() if len(models) == 1 else ""


def _metadata(job: Job, run: Run) -> JobMetadata:
    figures = []
    if job.parent_or_self.array:
        array = Array.parse(job.parent_or_self.array)
        ends = [index for indexes in array.ranges for index in (indexes[0], indexes[-1])]
        figures = [min(ends), max(ends), array.size]
    owner = (job.user.username, run.account, job.partition.name)
    return JobMetadata(job.name, *owner, run.attempt, job.parent_id, job.index, figures)


def _fault_rate(tasks: Sequence[TaskLaunch]) -> float:
    inventory, rates = current_cluster().inventory, []
    for task in tasks:
        node = inventory.nodes[inventory.position[task.node]]
        rates += [node.fault_rate, *(gpu.fault_rate for gpu in node.gpus if gpu.index in task.gpus)]
    return 1 - math.prod(1 - rate for rate in rates)
