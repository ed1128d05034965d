"""A run's tasks drawn on their racks, with the links that cost."""

from collections import defaultdict
from itertools import groupby
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import Inventory, NodeSpec
from scheduling.algorithms.jobs.tasks import Shape
from scheduling.algorithms.placement.network import Distances, node_traffic
from scheduling.models import Allocation

MAX_LINKS: Final = 40
MAX_NODES_DRAWN: Final = 64
CROSSINGS: Final = ("nodes", "racks", "domains")


class NodeBox(NamedTuple):
    """A node in the diagram, with the run's tasks on it."""

    name: str
    tasks: list[Allocation]


class Link(NamedTuple):
    """The traffic between two nodes: the widest boundary that it crosses, and its cost."""

    one: str
    other: str
    crosses: str
    cost: float


class Diagram(NamedTuple):
    """A run's nodes by domain and rack, and the links between them."""

    domains: list[tuple[str, list[tuple[str, list[NodeBox]]]]]
    links: list[Link]
    """The costliest links."""
    link_count: int
    nodes_left_out: int
    cost_between: dict[str, float]


def diagram(
    shape: Shape, allocations: list[Allocation], cluster: Inventory, distances: Distances
) -> Diagram:
    """Lay out a run's tasks by domain, rack and node, and cost the links between the nodes."""
    tasks_on = defaultdict(list)
    for allocation in allocations:
        tasks_on[allocation.node_name].append(allocation)
    specs = [
        cluster.nodes[cluster.position[name]] if name in cluster.position else NodeSpec(name, 0, 0)
        for name in tasks_on
    ]
    specs.sort(key=lambda spec: (spec.domain, spec.rack, spec.name))
    drawn = specs[:MAX_NODES_DRAWN]
    domains = [
        (
            domain,
            [
                (rack, [NodeBox(spec.name, tasks_on[spec.name]) for spec in in_rack])
                for rack, in_rack in groupby(in_domain, lambda spec: spec.rack)
            ],
        )
        for domain, in_domain in groupby(drawn, lambda spec: spec.domain)
    ]

    inventory = Inventory(specs)
    used, bandwidth = node_traffic(
        shape, [inventory.position[task.node_name] for task in allocations]
    )
    costs = np.triu(bandwidth * distances.between(inventory, used))
    sources, targets = np.nonzero(costs)
    cost = costs[sources, targets]
    level = (inventory.rack[sources] != inventory.rack[targets]) * 1 + (
        inventory.domain[sources] != inventory.domain[targets]
    )
    links = [
        Link(
            inventory.names[sources[link]],
            inventory.names[targets[link]],
            CROSSINGS[level[link]],
            float(cost[link]),
        )
        for link in [link for link in np.argsort(-cost).tolist() if targets[link] < len(drawn)][
            :MAX_LINKS
        ]
    ]
    by_level = {CROSSINGS[crossed]: cost[level == crossed].sum() for crossed in np.unique(level)}
    return Diagram(
        domains=domains,
        links=links,
        link_count=len(cost),
        nodes_left_out=len(specs) - len(drawn),
        cost_between=by_level,
    )
