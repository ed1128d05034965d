"""Cores as bit masks: one per node, or one for the whole cluster in node order."""

from collections.abc import Iterable, Sequence

import numpy as np

from cluster.algorithms.inventory import Ints, Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement


def mask_of(cores: Iterable[int]) -> int:
    return sum(1 << core for core in cores)


def cores_in(mask: int) -> list[int]:
    return [core for core, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


def lowest_free(busy: int, wanted: int) -> int:
    """Return a mask of the `wanted` lowest cores that are not busy."""
    taken = busy
    for _ in range(wanted):
        taken |= taken + 1
    return taken & ~busy


def pick_cores(
    inventory: Inventory,
    busy: Sequence[int] | dict[int, int],
    tasks: Sequence[TaskGroup],
    placements: Sequence[TaskPlacement],
    core_use: CoreUse = CoreUse.OWN_CORES,
) -> list[int]:
    """Return a mask of cores for each task. On a whole node, its last task gets those left over."""
    taken: dict[int, int] = {}
    picked = []
    for task, (node, _) in zip(tasks, placements, strict=True):
        before = taken.get(node, busy[node])
        picked.append(lowest_free(before, task.cpus))
        taken[node] = before | picked[-1]
    if core_use is CoreUse.WHOLE_NODES:
        for node, last in {
            placement.node: task for task, placement in enumerate(placements)
        }.items():
            picked[last] |= ((1 << inventory.nodes[node].cpus) - 1) & ~taken[node]
    return picked


def across_cluster(
    inventory: Inventory, placements: Sequence[TaskPlacement], cores: Sequence[int]
) -> int:
    """Merge the tasks' masks, each for its own node, into one for the whole cluster."""
    first = inventory.first_core
    return sum(
        mask << first[placement.node] for placement, mask in zip(placements, cores, strict=True)
    )


def on_node(inventory: Inventory, cluster_mask: int, node: int) -> int:
    """Return one node's part of a mask for the whole cluster."""
    return cluster_mask >> inventory.first_core[node] & (1 << inventory.nodes[node].cpus) - 1


def count_by_node(inventory: Inventory, cluster_mask: int) -> Ints:
    """Return how many of the mask's cores are on each node."""
    octets = cluster_mask.to_bytes(inventory.first_core[-1] // 8 + 1, "little")
    bits = np.unpackbits(np.frombuffer(octets, dtype=np.uint8), bitorder="little")
    return np.add.reduceat(bits, inventory.first_core[:-1], dtype=np.int64)
