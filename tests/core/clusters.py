"""Random clusters and jobs, and a check of placements that shares no code with the planner."""

from collections import Counter

import numpy as np
from hypothesis import strategies as st

from cluster.algorithms.inventory import GpuSpec, Inventory, NodeSpec
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.algorithms.policy import PartitionRules, SchedulingPolicy
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.snapshot import Snapshot


def random_nodes(rng, count):
    def gpus():
        models = rng.choice([["A"], ["A"], ["B"], ["A", "B"]])
        return tuple(
            GpuSpec(index, rng.choice(models), rng.choice([None, 16, 16, 40]))
            for index in range(rng.choice([0, 1, 2, 4, 8, 8]))
        )

    return [
        NodeSpec(
            name=f"n{number}",
            cpus=rng.choice([4, 16, 32]),
            memory_mib=rng.choice([64, 256]),
            gpus=gpus(),
            rack=f"r{rng.randrange(3)}",
            domain=f"d{rng.randrange(2)}",
            labels=rng.choice([(), ("fast",)]),
            partitions=rng.choice([("batch",), ("batch", "other")]),
            is_up=rng.random() > 0.1,
        )
        for number in range(count)
    ]


def random_shape(rng):
    def group():
        gpus, milli = rng.choice([(0, 1000), (1, 1000), (1, 1000), (2, 1000), (1, 300), (1, 600)])
        return TaskGroup(
            role=rng.choice(["worker", "worker", "ps"]),
            size=rng.choice([1, 1, 2, 3, 5]),
            cpu_milli=rng.choice([1000, 2000, 6000]),
            memory_mib=rng.choice([0, 16, 48]),
            gpus=gpus,
            gpu_milli=milli,
            gpu_memory_mib=rng.choice([0, 0, 0, 10, 20]) if gpus else 0,
            gpu_models=rng.choice([(), (), ("A",), ("B",)]) if gpus else (),
            labels=rng.choice([(), (), (), ("fast",)]),
            bandwidth=rng.choice([1, 2, 5]),
        )

    return tuple(group() for _ in range(rng.choice([1, 1, 2, 3])))


seeds = st.integers(0, 2**32)


def snapshot_of(nodes, shapes, strategy="bestfit", **more):
    """One job per shape, with ids and priorities in the order given."""
    fields = {
        "now": 0,
        "capacity": Capacity(Inventory(nodes)),
        "waiting": [WaitingJob(key, shapes.index(shape), 0) for key, shape in enumerate(shapes)],
        "fairshare": np.ones(len(shapes)),
        "shapes": dict(enumerate(shapes)),
        "partitions": {0: PartitionRules("batch", strategy), 1: PartitionRules("other", strategy)},
        "policy": SchedulingPolicy(tuning=Tuning(evaluations=25)),
    }
    return Snapshot(**{**fields, **more})


def assert_valid(nodes, placed):
    """`placed` pairs each shape with its slots."""
    used = Counter()
    for shape, placements in placed:
        tasks = [group for group in shape for _ in range(group.size)]
        assert len(placements) == len(tasks), "a job started in part"
        for task, (position, bays) in zip(tasks, placements, strict=True):
            node = nodes[position]
            assert set(task.labels) <= set(node.labels)
            assert not task.nodes or node.name in task.nodes
            assert len(set(bays)) == len(bays) == task.gpus
            used[position, "cpu"] += task.cpu_milli
            used[position, "memory"] += task.memory_mib
            assert used[position, "cpu"] <= node.cpus * 1000
            assert used[position, "memory"] <= node.memory_mib
            for bay in bays:
                gpu = node.gpus[bay]
                used[position, bay, "share"] += task.gpu_milli
                used[position, bay, "memory"] += task.gpu_memory_mib
                assert used[position, bay, "share"] <= 1000
                assert not gpu.memory_mib or used[position, bay, "memory"] <= gpu.memory_mib
                assert not task.gpu_models or gpu.model in task.gpu_models


def arrays_of(capacity):
    return {name: value.tolist() for name, value in vars(capacity).items() if name != "inventory"}
