"""A cluster, a share tree and a policy to replay under, and variants of them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Final

import numpy as np

from cluster.algorithms.inventory import Inventory, NodeSpec
from cluster.algorithms.oversubscribe import Oversubscribe
from fairshare.algorithms.changes import Change
from fairshare.algorithms.standing import Standing
from fairshare.algorithms.tree import ROOT, Entry, Tree
from fairshare.algorithms.usage import Billing
from scheduling.algorithms.jobs.billing import billing_for
from scheduling.algorithms.limits import QosRules
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.algorithms.snapshot import PartitionRules, Weights

# A live site plans deeper and ranks more often, which in a replay costs much and changes little.
REPLAY_DEPTH: Final = 1
REPLAY_PERIOD_S: Final = 300


def bare_standing() -> Standing:
    return Standing(Tree({1: Entry(None, ROOT)}), np.zeros(1))


@dataclass(frozen=True)
class Site:
    nodes: Sequence[NodeSpec]
    partitions: Mapping[int, PartitionRules]
    """In the order in which they are tried."""
    standing: Standing = field(default_factory=bare_standing)
    billing: Mapping[int, Billing] = field(default_factory=dict)
    qos: Mapping[int, QosRules] = field(default_factory=dict)
    weights: Weights = field(default_factory=Weights)
    tuning: Tuning = field(default_factory=Tuning)
    max_age_s: float = 7 * 86400
    half_life_s: float = 7 * 86400
    period_s: float = REPLAY_PERIOD_S
    max_reservations: int = REPLAY_DEPTH
    backfills: bool = True
    slice_s: int | None = 30
    preempt_by: str = "tier"
    repack: str = "fewest"

    @classmethod
    def of(cls, nodes: Sequence[NodeSpec]) -> "Site":
        names = dict.fromkeys(name for node in nodes for name in node.partitions)
        return cls(nodes, {key: PartitionRules(name) for key, name in enumerate(names, start=1)})

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.nodes)

    def billing_in(self, partition: int) -> Billing:
        return self.billing.get(partition) or billing_for(
            self.inventory, self.partitions[partition].name
        )

    def varied(self, variant: Mapping[str, Any]) -> "Site":
        """The keys are those of SETTINGS in `variants.py`, and `changes` to the tree."""
        same = ("half_life_s", "period_s", "max_reservations", "backfills")
        weights = {
            name: variant[key] for name in Weights._fields if (key := f"{name}_weight") in variant
        }
        rules = {"strategy": variant["strategy"]} if "strategy" in variant else {}
        if "oversubscribe" in variant:
            rules["oversubscribe"] = Oversubscribe.parse(variant["oversubscribe"])
        changes = [Change.from_json(change) for change in variant.get("changes", ())]
        return replace(
            self,
            nodes=_scaled(self.nodes, variant.get("nodes_percent", 100) / 100),
            partitions={key: own._replace(**rules) for key, own in self.partitions.items()},
            standing=self.standing.after(changes) if changes else self.standing,
            weights=self.weights._replace(**weights),
            **{name: variant[name] for name in same if name in variant},
        )


def _scaled(nodes: Sequence[NodeSpec], factor: float) -> Sequence[NodeSpec]:
    """Each kind of node keeps its part of the cluster. Added ones join the racks that exist."""
    if factor == 1:
        return nodes
    kinds = defaultdict(list)
    for node in nodes:
        kinds[
            node.cpus, node.memory_mib, tuple(gpu.model for gpu in node.gpus), node.partitions
        ].append(node)
    # Each kind takes its turns at an even pace, and a factor above 1 goes round again.
    turns = [
        (
            (number + 0.5) / len(own),
            replace(node, name=f"{node.name}+{lap}") if (lap := number // len(own)) else node,
        )
        for own in kinds.values()
        for number, node in enumerate(own * math.ceil(factor))
    ]
    count = max(1, math.floor(len(nodes) * factor + 0.5))
    return [node for _, node in sorted(turns, key=itemgetter(0))[:count]]
