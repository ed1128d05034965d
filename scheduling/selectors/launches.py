"""Live runs, as their engines take them."""

from collections import defaultdict
from collections.abc import Iterator

from cluster.engines.protocol import Launch, TaskLaunch
from scheduling.models import Allocation, Run


def launches_after(run_id: int) -> Iterator[tuple[str, Launch]]:
    """In order of id, each with its engine's name."""
    new, tasks = Run.objects.filter(ended_at=None, id__gt=run_id), defaultdict(list)
    allocations = Allocation.objects.filter(run__in=new)
    for key, task, node, gpus in allocations.values_list("run_id", "task", "node_name", "gpus"):
        tasks[key].append(TaskLaunch(task, node, gpus))
    for run in new.select_related("job"):
        launch = Launch(
            run_id=run.pk,
            job_id=run.job_id,
            started_at=run.started_at.timestamp(),
            time_limit_s=run.job.time_limit_s,
            command=run.job.command,
            duration_s=run.job.duration_s,
            tasks=tasks[run.pk],
            suspended_s=run.suspended_s,
            suspended_at=run.suspended_at.timestamp() if run.suspended_at else None,
        )
        yield run.engine, launch
