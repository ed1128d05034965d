"""A steady cycle with the openb nodes full, and a long queue resampled from its pods."""

import random
import resource
from dataclasses import replace

import numpy as np

from benchmarks.planner import snapshot_of
from benchmarks.timing import cpu_seconds, openb_folder
from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.formats.nodes_csv import read_nodes
from cluster.formats.text import Source
from lab.formats.openb import Pod, read_pods
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.policy import SchedulingPolicy
from scheduling.algorithms.snapshot import Snapshot


def queue_of(idle: Snapshot, pods: list[Pod], count: int, first_id: int) -> Snapshot:
    """`idle` has one job for each pod. The limits are those that `import jobs` gives."""
    rng = random.Random(first_id)
    waiting = [
        idle.waiting[pod]._replace(id=first_id + number, limit_s=2 * pods[pod].duration_s)
        for number, pod in enumerate(rng.choices(range(len(pods)), k=count))
    ]
    return replace(idle, waiting=waiting, fairshare=np.ones(count))


def next_cycle(snapshot: Snapshot) -> Snapshot:
    """The state that its plan leaves."""
    plan = plan_cycle(snapshot)
    started = [
        RunningJob(
            *(start.job.id, start.job.id, "", "", 0, "", 0, None, start.job.limit_s),
            *(
                start.shape,
                start.placements,
                list(start.cores),
                start.core_use,
                snapshot.now,
            ),
        )
        for start in plan.starts
    ]
    waiting = [job for job in snapshot.waiting if job.id in plan.waits]
    return replace(
        snapshot,
        capacity=plan.capacity,
        running=[*snapshot.running, *started],
        waiting=waiting,
        fairshare=np.ones(len(waiting)),
        reservations=plan.reservations,
    )


def main() -> None:
    folder = openb_folder(__doc__)
    nodes = list(read_nodes(Source.open(folder / "openb_node_list_gpu_node.csv")).values())
    pods = read_pods(Source.open(folder / "openb_pod_list_default.csv"))
    tasks = [pod.task._replace(cpu_milli=max(1, pod.task.cpus) * MILLI_PER_CORE) for pod in pods]
    idle = snapshot_of(nodes, tasks)
    full = next_cycle(queue_of(idle, pods, 100_000, first_id=10**6))
    used = 1 - full.capacity.gpu_milli.sum() / idle.capacity.gpu_milli.sum()
    print(f"{len(full.running):,} jobs hold {used:.1%} of the GPUs")

    seconds = {}
    for count in (5000, 50_000):
        queue = queue_of(idle, pods, count, first_id=1)
        first = replace(
            queue, capacity=full.capacity, running=full.running, policy=SchedulingPolicy()
        )
        first_s, steady = cpu_seconds(lambda first=first: next_cycle(first), repeats=1)
        seconds[count], plan = cpu_seconds(lambda steady=steady: plan_cycle(steady))
        estimates = sum(plan.estimate(job) is not None for job in plan.waits)
        print(
            f"{len(plan.waits):,} waiting: {estimates:,} estimates in {seconds[count]:.2f} s; "
            f"the first cycle took {first_s:.2f} s"
        )
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Ratio {seconds[50_000] / seconds[5000]:.1f}; peak memory {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
