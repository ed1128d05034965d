"""The planner against a plain loop that scores every node for every task, on the openb jobs."""

import numpy as np

from benchmarks.timing import cpu_seconds, openb_folder
from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU, Inventory, NodeSpec
from cluster.formats.nodes_csv import DEFAULT_PARTITION, read_nodes
from cluster.formats.text import Source
from lab.formats.openb import read_pods
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.policy import PartitionRules, SchedulingPolicy
from scheduling.algorithms.resources.capacity import CORES_PER_GPU, Capacity
from scheduling.algorithms.snapshot import Snapshot


def plain_loop(nodes: list[NodeSpec], tasks: list[TaskGroup]) -> dict[int, int]:
    """The same rule as the planner's, with no ordering and no reasons."""
    cpu = [node.cpus * MILLI_PER_CORE for node in nodes]
    memory = [node.memory_mib for node in nodes]
    gpus = [[WHOLE_GPU] * len(node.gpus) for node in nodes]
    placed = {}
    for number, task in enumerate(tasks):
        best, least = None, 0
        for node, free in enumerate(gpus):
            if cpu[node] < task.cpu_milli or memory[node] < task.memory_mib:
                continue
            if len([left for left in free if left >= task.gpu_milli]) < task.gpus:
                continue
            slack = cpu[node] + CORES_PER_GPU * sum(free)
            if best is None or slack < least:
                best, least = node, slack
        if best is not None:
            placed[number] = best
            cpu[best] -= task.cpu_milli
            memory[best] -= task.memory_mib
            fitting = sorted(
                (left, bay) for bay, left in enumerate(gpus[best]) if left >= task.gpu_milli
            )
            for _, bay in fitting[: task.gpus]:
                gpus[best][bay] -= task.gpu_milli
    return placed


def snapshot_of(nodes: list[NodeSpec], tasks: list[TaskGroup]) -> Snapshot:
    shape_of = {task: number for number, task in enumerate(set(tasks))}
    return Snapshot(
        now=0,
        capacity=Capacity(Inventory(nodes)),
        waiting=[WaitingJob(number, shape_of[task], 0) for number, task in enumerate(tasks)],
        fairshare=np.ones(len(tasks)),
        shapes={number: (task,) for task, number in shape_of.items()},
        policy=SchedulingPolicy(max_reservations=0),
        partitions={0: PartitionRules(DEFAULT_PARTITION)},
    )


def main() -> None:
    folder = openb_folder(__doc__)
    nodes = list(read_nodes(Source.open(folder / "openb_node_list_gpu_node.csv")).values())
    pods = read_pods(Source.open(folder / "openb_pod_list_default.csv"))
    tasks = [pod.task._replace(cpu_milli=pod.task.cpus * MILLI_PER_CORE) for pod in pods]
    snapshot = snapshot_of(nodes, tasks)

    planner_s, plan = cpu_seconds(lambda: plan_cycle(snapshot), repeats=10)
    plain_s, placed = cpu_seconds(lambda: plain_loop(nodes, tasks))
    assert placed == {start.job.id: start.placements[0].node for start in plan.starts}
    allocated = 1 - plan.capacity.gpu_milli.sum() / snapshot.capacity.gpu_milli.sum()
    print(f"Both place the same {len(placed):,} of {len(tasks):,} jobs, on {allocated:.1%} of GPUs")
    print(f"planner {planner_s:.3f} s, plain loop {plain_s:.2f} s: {plain_s / planner_s:.1f} times")


if __name__ == "__main__":
    main()
