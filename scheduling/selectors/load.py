"""What is running, and what that leaves free."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import orjson
from django.db.models import TextField
from django.db.models.functions import Cast

from cluster.models import NODES
from cluster.selectors import Cluster, current_cluster
from live.revisions import per_revision
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.cores import Cores
from scheduling.algorithms.tasks import RunningJob, Shape, Slot, tasks_of
from scheduling.models import RUNS, Allocation, JobShape, Run


@dataclass(frozen=True)
class Load:
    cluster: Cluster
    capacity: Capacity
    cores: Cores
    runs: list[RunningJob]
    too_small: set[str]
    """Nodes that lack something which a running task holds. A stored cluster has none."""


def shapes_by_id(ids: Iterable[int]) -> dict[int, Shape]:
    return {key: shape.groups for key, shape in JobShape.objects.in_bulk(set(ids)).items()}


@per_revision(NODES, RUNS)
def current_load() -> Load:
    cluster = current_cluster()
    inventory = cluster.inventory
    capacity, cores = Capacity(inventory), Cores([0] * len(inventory))
    position = {node.pk: position for position, node in enumerate(cluster.nodes)}
    bays = [{gpu.index: bay for bay, gpu in enumerate(node.gpus)} for node in inventory.nodes]
    too_small = set()

    slots = defaultdict(list)
    held = Allocation.objects.filter(node__isnull=False).values_list(
        "run_id", "node_id", Cast("cores", TextField()), Cast("gpus", TextField())
    )
    for run_id, node_id, core_list, gpu_list in held:
        if (node := position.get(node_id)) is None:
            continue
        indexes = orjson.loads(gpu_list)
        own = tuple([bays[node][index] for index in indexes if index in bays[node]])
        slots[run_id].append(Slot(node, own))
        cores.hold(node, orjson.loads(core_list))
        if len(own) < len(indexes):
            too_small.add(inventory.names[node])

    rows = Run.objects.filter(ended_at=None).values_list(
        *("id", "job_id", "job__name", "job__user__username", "job__association_id", "account"),
        "job__shape_id",
    )
    shapes = shapes_by_id(row[-1] for row in rows)
    runs = []
    for row in rows:
        tasks = tasks_of(shapes[row[-1]])
        # A run that began or ended between the queries is left to the next revision.
        if len(slots[row[0]]) == len(tasks):
            runs.append(RunningJob._make((*row[:-1], shapes[row[-1]], slots[row[0]])))
            capacity.take_all(tasks, slots[row[0]])

    for spec, busy, is_over in zip(
        inventory.nodes, cores.busy, capacity.is_overbooked(), strict=True
    ):
        if is_over or busy >> spec.cpus:
            too_small.add(spec.name)
    return Load(cluster, capacity, cores, runs, too_small)
