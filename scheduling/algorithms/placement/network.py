"""The network cost of a placement: bandwidth times distance, over the pairs that talk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Inventory
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement, task_count


class Distances(NamedTuple):
    """Between two nodes of one rack, of one domain, and of different domains."""

    rack: float = 1
    domain: float = 4
    cluster: float = 40

    def savings(self) -> tuple[float, float, float]:
        """What a pair saves by sharing a node, a rack and a domain. The savings add up."""
        return self.rack, self.domain - self.rack, self.cluster - self.domain

    def between(self, inventory: Inventory, nodes: Ints) -> Floats:
        """[node, node] for the given nodes."""
        levels = (nodes, inventory.rack[nodes], inventory.domain[nodes])
        apart = np.zeros((len(nodes), len(nodes)))
        for saving, level in zip(self.savings(), levels, strict=True):
            apart += saving * (level[:, None] != level)
        return apart


def traffic(shape: Shape) -> Floats:
    """[group, group]: the bandwidth between one task of each.

    Parameter servers talk to every worker at their own bandwidth. A job without any is
    all-reduce, where every pair talks at the smaller of its two bandwidths.
    """
    bandwidth = np.array([group.bandwidth for group in shape], dtype=float)
    is_server = np.array([group.is_server for group in shape])
    if not is_server.any():
        return np.minimum.outer(bandwidth, bandwidth)
    to_workers = np.outer(bandwidth * is_server, ~is_server)
    return to_workers + to_workers.T


def node_traffic(shape: Shape, nodes: Sequence[int]) -> tuple[Ints, Floats]:
    """The nodes that a job uses, and [node, node] the bandwidth between different ones."""
    used, column = np.unique(nodes, return_inverse=True)
    counts = np.zeros((len(shape), len(used)))
    np.add.at(counts, (np.repeat(range(len(shape)), [group.size for group in shape]), column), 1)
    between = counts.T @ traffic(shape) @ counts
    np.fill_diagonal(between, 0)
    return used, between


def network_cost(
    inventory: Inventory, distances: Distances, shape: Shape, placements: Sequence[TaskPlacement]
) -> float:
    if len(placements) == 1:
        return 0.0
    used, between = node_traffic(shape, [placement.node for placement in placements])
    return float((between * distances.between(inventory, used)).sum() / 2)


def placement_cost(
    inventory: Inventory,
    distances: Distances,
    shapes: Sequence[Shape],
    placements: Sequence[Sequence[TaskPlacement]],
) -> float:
    """Network cost, plus distinct (job, node) pairs per task so that fewer nodes break ties."""
    jobs = list(zip(shapes, placements, strict=True))
    network = sum(network_cost(inventory, distances, shape, own) for shape, own in jobs)
    nodes_used = sum(len({placement.node for placement in own}) for own in placements)
    return network + nodes_used / max(1, sum(map(task_count, shapes)))
