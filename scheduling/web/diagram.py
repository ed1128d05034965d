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
    name: str
    tasks: list[Allocation]


class Link(NamedTuple):
    one: str
    other: str
    crosses: str
    cost: float


class Diagram(NamedTuple):
    domains: list[tuple[str, list[tuple[str, list[NodeBox]]]]]
    links: list[Link]
    """The costliest."""
    link_count: int
    nodes_left_out: int
    cost_between: dict[str, float]


def diagram(
    shape: Shape, allocations: list[Allocation], cluster: Inventory, distances: Distances
) -> Diagram:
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

    own = Inventory(specs)
    used, bandwidth = node_traffic(shape, [own.position[task.node_name] for task in allocations])
    costs = np.triu(bandwidth * distances.between(own, used))
    ones, others = np.nonzero(costs)
    cost = costs[ones, others]
    level = (own.rack[ones] != own.rack[others]) * 1 + (own.domain[ones] != own.domain[others])
    links = [
        Link(own.names[ones[at]], own.names[others[at]], CROSSINGS[level[at]], float(cost[at]))
        for at in [at for at in np.argsort(-cost).tolist() if others[at] < len(drawn)][:MAX_LINKS]
    ]
    by_level = {CROSSINGS[crossed]: cost[level == crossed].sum() for crossed in np.unique(level)}
    return Diagram(domains, links, len(cost), len(specs) - len(drawn), by_level)
