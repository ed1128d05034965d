"""The network cost of a placement: bandwidth times distance, over the pairs that talk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluster.algorithms.inventory import Floats, Ints, Inventory
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement, task_count


class Distances(NamedTuple):
    """The distances between two nodes of one rack, of one domain, and of different domains."""

    rack: float = 1
    domain: float = 4
    cluster: float = 40

    def savings(self) -> tuple[float, float, float]:
        """Return what a pair saves by sharing a node, a rack and a domain. The savings add up."""
        return self.rack, self.domain - self.rack, self.cluster - self.domain

    def between(self, inventory: Inventory, nodes: Ints) -> Floats:
        """Return [node, node]: the distance between each two of the given nodes."""
        levels = (nodes, inventory.rack[nodes], inventory.domain[nodes])
        distance = np.zeros((len(nodes), len(nodes)))
        for saving, level in zip(self.savings(), levels, strict=True):
            distance += saving * (level[:, None] != level)
        return distance


def traffic(shape: Shape) -> Floats:
    """Return [group, group]: the bandwidth between one task of each.

    Parameter servers talk to every worker at their own bandwidth. A job without any is all-reduce,
    where every pair talks at the smaller of its two bandwidths.
    """
    bandwidth = np.array([group.bandwidth for group in shape], dtype=float)
    is_server = np.array([group.is_server for group in shape])
    if not is_server.any():
        return np.minimum.outer(bandwidth, bandwidth)
    to_workers = np.outer(bandwidth * is_server, ~is_server)
    return to_workers + to_workers.T


def node_traffic(shape: Shape, nodes: Sequence[int]) -> tuple[Ints, Floats]:
    """Return the nodes that a job uses, and [node, node] the bandwidth between different ones."""
    used, column = np.unique(nodes, return_inverse=True)
    counts = np.zeros((len(shape), len(used)))
    np.add.at(counts, (np.repeat(range(len(shape)), [group.size for group in shape]), column), 1)
    between = counts.T @ traffic(shape) @ counts
    np.fill_diagonal(between, 0)
    return used, between


def network_cost(
    inventory: Inventory, distances: Distances, shape: Shape, placements: Sequence[TaskPlacement]
) -> float:
    """Return bandwidth times distance, summed over one job's pairs of tasks."""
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
    """Return the network cost, plus distinct (job, node) pairs per task: fewer nodes break ties."""
    jobs = list(zip(shapes, placements, strict=True))
    network = sum(network_cost(inventory, distances, shape, placed) for shape, placed in jobs)
    nodes_used = sum(len({placement.node for placement in placed}) for placed in placements)
    return network + nodes_used / max(1, sum(map(task_count, shapes)))
