"""What is running, and what that leaves free."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import orjson
from django.db.models import TextField
from django.db.models.functions import Cast

from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.algorithms.oversubscribe import CoreUse
from cluster.models import NODES, EngineName, Gpu
from cluster.selectors import Cluster, current_cluster
from live.revisions import per_revision
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.cores import mask_of
from scheduling.algorithms.tasks import RunningJob, Shape, Slot, TaskGroup, task_count, tasks_of
from scheduling.models import MIRRORED, RUNS, Allocation, JobShape, Run


@dataclass(frozen=True)
class Load:
    cluster: Cluster
    capacity: Capacity
    busy: list[int]
    """The cores in use on each node, as a bit mask."""
    runs: list[RunningJob]
    too_small: set[str]
    """Nodes that lack something which a running task holds. A stored cluster has none."""
    outsiders: dict[tuple[int, int], str]
    """By node and bay, the processes from outside Sharewood. Their GPUs count as full."""


def shapes_by_id(ids: Iterable[int]) -> dict[int, Shape]:
    return {key: shape.groups for key, shape in JobShape.objects.in_bulk(set(ids)).items()}


@per_revision(NODES, RUNS)
def current_load() -> Load:
    cluster = current_cluster()
    inventory = cluster.inventory
    position = {node.pk: position for position, node in enumerate(cluster.nodes)}
    bays = [{gpu.index: bay for bay, gpu in enumerate(node.gpus)} for node in inventory.nodes]
    busy, too_small = [0] * len(inventory), set()

    slots, cores = defaultdict(list), defaultdict(list)
    held = Allocation.objects.filter(node__isnull=False).values_list(
        "run_id", "node_id", Cast("cores", TextField()), Cast("gpus", TextField())
    )
    for run_id, node_id, core_list, gpu_list in held:
        if (node := position.get(node_id)) is None:
            continue
        indexes, mask = orjson.loads(gpu_list), mask_of(orjson.loads(core_list))
        own = tuple([bays[node][index] for index in indexes if index in bays[node]])
        slots[run_id].append(Slot(node, own))
        cores[run_id].append(mask)
        busy[node] |= mask
        if len(own) < len(indexes) or mask >> inventory.nodes[node].cpus:
            too_small.add(inventory.names[node])

    runs, capacity = _running_jobs(slots, cores), Capacity(inventory)
    for run in runs:
        capacity.take_all(tasks_of(run.shape), run.slots)
    # Jobs may share cores, so those are counted rather than added up.
    in_use = np.array([mask.bit_count() for mask in busy], dtype=np.int64)
    capacity = capacity.with_cpu((inventory.cpus - in_use) * MILLI_PER_CORE)
    too_small |= {inventory.names[node] for node in capacity.is_overbooked().nonzero()[0]}
    # What Slurm puts on its nodes is not for Sharewood to refuse.
    too_small -= {node.name for node in cluster.nodes if node.engine == EngineName.SLURM}
    outsiders = {}
    for key, index, who in Gpu.objects.exclude(outsider="").values_list(
        "node", "index", "outsider"
    ):
        if (node := position.get(key)) is not None and index in bays[node]:
            bay = bays[node][index]
            outsiders[node, bay] = who
            rest = TaskGroup(cpu_milli=0, gpus=1, gpu_milli=int(capacity.gpu_milli[node, bay]))
            capacity.take(rest, Slot(node, (bay,)))
    return Load(cluster, capacity, busy, runs, too_small, outsiders)


def _running_jobs(slots: dict[int, list[Slot]], cores: dict[int, list[int]]) -> list[RunningJob]:
    rows = Run.objects.filter(ended_at=None).values_list(
        *("id", "job__shape_id", "use", "started_at", "suspended_s", "suspended_at"),
        *(Cast("displaced_by", TextField()), "stop_by", "engine"),
        *("job_id", "job__name", "job__user__username", "job__association_id", "account"),
        *("job__partition_id", "job__qos_id", "job__time_limit_s"),
    )
    shapes, uses = shapes_by_id(row[1] for row in rows), list(CoreUse)
    return [
        RunningJob._make(
            (
                *(key, *job, shapes[shape], slots[key], cores[key], uses[use]),
                *(began.timestamp(), suspended_s, paused and paused.timestamp()),
                *(
                    tuple(orjson.loads(displaced_by)),
                    stop_by and stop_by.timestamp(),
                    engine == MIRRORED,
                ),
            )
        )
        for key, shape, use, began, suspended_s, paused, displaced_by, stop_by, engine, *job in rows
        # A run that began or ended between the queries is left to the next revision.
        if len(slots[key]) == task_count(shapes[shape])
    ]
