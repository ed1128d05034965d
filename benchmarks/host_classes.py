"""The census at two sizes, and a cycle with no typed jobs against one with nothing else."""

import random
from dataclasses import replace

import numpy as np

from benchmarks.backfill import next_cycle, queue_of
from benchmarks.planner import snapshot_of
from benchmarks.timing import cpu_seconds, openb_folder
from cluster.algorithms.census import Host, census
from cluster.algorithms.host_classes import ClassType
from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.algorithms.slots import allocate
from cluster.formats.nodes_csv import read_nodes
from cluster.formats.text import Source
from lab.formats.openb import read_pods
from scheduling.algorithms.host_classes.classes import HostClasses
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.policy import SchedulingPolicy

WAITING = 5000


def time_census() -> None:
    rng, seconds = random.Random(1), {}
    for count in (10_000, 100_000):
        hosts = [
            Host({kind: rng.randrange(1, 40) for kind in ClassType}, rng.uniform(1e9, 1e14), 50)
            for _ in range(count)
        ]
        seconds[count], _ = cpu_seconds(lambda hosts=hosts: census(hosts), repeats=9)
        print(f"Census of {count:,} hosts: {seconds[count] * 1000:.1f} ms")
    print(f"Ratio {seconds[100_000] / seconds[10_000]:.1f}")


def main() -> None:
    folder = openb_folder(__doc__)
    time_census()
    nodes = list(read_nodes(Source.open(folder / "openb_node_list_gpu_node.csv")).values())
    pods = read_pods(Source.open(folder / "openb_pod_list_default.csv"))
    tasks = [pod.task._replace(cpu_milli=max(1, pod.task.cpus) * MILLI_PER_CORE) for pod in pods]
    idle, kind = snapshot_of(nodes, tasks), ClassType.GPU_FINE
    models, numbers = np.unique([node.gpus[0].model for node in nodes], return_inverse=True)
    traits = {(kind, number): model for number, model in enumerate(models, start=1)}
    # Jobs with no class yet get half of the window.
    classes = HostClasses(
        idle.capacity, {kind: numbers + 1}, traits, allocate(2 * WAITING, {kind: 1}, {})
    )

    full, queue = next_cycle(queue_of(idle, pods, 100_000, 10**6)), queue_of(idle, pods, WAITING, 1)
    busy = replace(queue, capacity=full.capacity, running=full.running, policy=SchedulingPolicy())
    for name, plain in (("Empty", queue), ("Full", next_cycle(busy))):
        typed = replace(
            plain,
            host_classes=classes,
            waiting=[job._replace(class_type=kind) for job in plain.waiting],
        )
        plain_s, typed_s = (
            cpu_seconds(lambda own=own: plan_cycle(own), 5)[0] for own in (plain, typed)
        )
        print(f"{name}: {plain_s:.2f} s plain, {typed_s:.2f} s typed, {typed_s / plain_s:.2f}×")


if __name__ == "__main__":
    main()
