"""Storm's even spreading. A slot is room for one task, and each group is a topology."""

from collections.abc import Sequence

import numpy as np

from cluster.algorithms.inventory import Mask
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement
from scheduling.algorithms.placement import storm
from scheduling.algorithms.placement.strategies.base import (
    ConstrainedShape,
    PlacementResult,
    Strategy,
)
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.gpu_packing import bays_for


class Even(Strategy):
    best_for = (
        "Spreads tasks over the emptiest nodes, so that they compete least for each node's "
        "disks and memory bandwidth. It ignores the network and leaves few nodes whole."
    )

    def place(self, capacity: Capacity, jobs: Sequence[ConstrainedShape]) -> PlacementResult | None:
        left = capacity.copy()
        placed: list[list[TaskPlacement]] = []
        for constrained in jobs:
            placed.append([])
            for group, allowed in zip(*constrained, strict=True):
                if (nodes := _spread(left, group, allowed)) is None:
                    return None
                for node in nodes:
                    placed[-1].append(TaskPlacement(node, bays_for(left, node, group)))
                    left.take(group, placed[-1][-1])
        return PlacementResult(placed)


def _spread(capacity: Capacity, group: TaskGroup, allowed: Mask) -> list[int] | None:
    inventory, room = capacity.inventory, capacity.room(group) * allowed
    if room.sum() < group.size:
        return None
    # Spreading never gets past as many nodes as there are tasks.
    roomiest = inventory.by_name[np.argsort(-room[inventory.by_name], kind="stable")[: group.size]]
    nodes = [storm.Node(inventory.names[node], range(room[node])) for node in roomiest]
    topology = storm.Topology(group.role, budget=group.size, executors=range(group.size))
    return [inventory.position[name] for name, _ in storm.spread(nodes, [topology])[group.role]]
