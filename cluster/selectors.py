from collections import defaultdict
from dataclasses import dataclass, fields

from django.conf import settings

from cluster.algorithms.inventory import GpuSpec, HostFacts, Inventory, NodeSpec
from cluster.engines.local import LocalEngine
from cluster.engines.protocol import Engine
from cluster.engines.simulated import SimulatedEngine
from cluster.models import NODES, EngineName, Gpu, Node, Partition
from live.revisions import per_revision


@dataclass(frozen=True)
class Cluster:
    inventory: Inventory
    nodes: list[Node]
    """In the inventory's order."""
    partitions: dict[int, Partition]


@per_revision(NODES)
def current_cluster() -> Cluster:
    nodes = list(Node.objects.all())
    partitions = Partition.objects.in_bulk()
    gpus = defaultdict(list)
    for node_id, *gpu in Gpu.objects.values_list("node_id", "index", "model", "memory_mib"):
        gpus[node_id].append(GpuSpec(*gpu))  # type: ignore[arg-type]
    member_of = defaultdict(list)
    for node_id, name in Node.partitions.through.objects.values_list("node_id", "partition__name"):
        member_of[node_id].append(name)
    specs = [
        NodeSpec(
            name=node.name,
            cpus=node.cpus,
            memory_mib=node.memory_mib,
            gpus=tuple(gpus[node.pk]),
            rack=node.rack,
            domain=node.domain,
            labels=tuple(sorted(node.labels)),
            partitions=tuple(sorted(member_of[node.pk])),
            is_up=node.state == Node.State.UP,
            facts=HostFacts(**{fact.name: getattr(node, fact.name) for fact in fields(HostFacts)}),
        )
        for node in nodes
    ]
    return Cluster(Inventory(specs), nodes, partitions)


def new_engines() -> dict[str, Engine]:
    return {
        EngineName.SIMULATED: SimulatedEngine(),
        EngineName.LOCAL: LocalEngine(settings.HOME / "runs"),
    }
