"""Host classes as the planner takes them, and as their page and API show them."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from django.db.models import Count, F

from cluster.algorithms.host_classes import UNCOMMITTED, ClassType
from cluster.models import CLASSES, NODES, HostClass, Node
from cluster.selectors import classes_by_node, current_cluster, current_quotas
from live.revisions import per_revision
from scheduling.algorithms.host_classes.classes import HostClasses, Siblings
from scheduling.algorithms.jobs.lifecycle import State
from scheduling.algorithms.jobs.quorum import Verdict
from scheduling.models import JOBS, RUNS, Allocation, Job, LastCycle
from scheduling.selectors.rules import idle_cluster


class ClassRow(NamedTuple):
    """One host class, as its page and the API list it."""

    type: str
    number: int
    traits: str
    nodes: list[str]
    credit: float
    quota: int
    slots_in_use: int


@per_revision(NODES, CLASSES)
def current_classes() -> HostClasses:
    """Return the host classes. A node that was drained for wrong results belongs to none."""
    by_node = classes_by_node()
    trusted = [
        {} if node.is_quarantined and node.state != Node.State.UP else by_node[node.pk]
        for node in current_cluster().nodes
    ]
    of_nodes = {
        class_type.value: np.array(
            [node_classes.get(class_type, 0) for node_classes in trusted], dtype=np.int64
        )
        for class_type in ClassType
    }
    traits = {
        (host_class.type, host_class.number): host_class.traits
        for host_class in HostClass.objects.all()
    }
    return HostClasses(idle_cluster(), of_nodes, traits, current_quotas())


@per_revision(NODES, JOBS, RUNS)
def waiting_siblings() -> dict[int, Siblings]:
    """Return, by verified job, how many replicas need room together and which nodes are used."""
    replicas = Job.objects.filter(state=State.PENDING, parent__kind=Job.Kind.VERIFIED).order_by()
    rows = list(replicas.values_list("parent", "parent__class_number").annotate(Count("id")))
    nodes = nodes_of_replicas([parent for parent, _, _ in rows])
    return {
        parent: Siblings(1 if class_number else count, nodes[parent])
        for parent, class_number, count in rows
    }


def nodes_of_replicas(parents: Collection[int]) -> dict[int, frozenset[int]]:
    """Return the nodes that each verified job's replicas hold, or gave a result or an error on."""
    position, nodes = (
        current_cluster().inventory.position,
        defaultdict[int, frozenset[int]](frozenset),
    )
    tasks = Allocation.objects.filter(
        run__job__parent__in=parents, run__attempt=F("run__job__attempts")
    )
    counted = tasks.exclude(run__job__state=State.PENDING).exclude(
        run__job__verdict=Verdict.SET_ASIDE
    )
    for parent, name in counted.values_list("run__job__parent", "node_name"):
        if name in position:
            nodes[parent] |= {position[name]}
    return nodes


def slots_in_use() -> dict[tuple[str, int], int]:
    """Return the window slots that the last cycle used, by class type and number."""
    stored = LastCycle.objects.values_list("slots_in_use", flat=True).first() or ()
    return {(class_type, number): count for class_type, number, count in stored}


def class_rows() -> list[ClassRow]:
    """List, for each type, its uncommitted work and then the classes that have nodes or credit."""
    quotas, used, node_names = current_classes().quotas, slots_in_use(), defaultdict(list)
    for class_id, name in Node.host_classes.through.objects.values_list("hostclass", "node__name"):
        node_names[class_id].append(name)
    classes = [
        HostClass(type=class_type, number=UNCOMMITTED, traits="uncommitted")
        for class_type in quotas
    ]
    classes += [
        host_class
        for host_class in HostClass.objects.exclude(number=0)
        if host_class.credit or host_class.pk in node_names
    ]
    return [
        ClassRow(
            type=host_class.type,
            number=host_class.number,
            traits=host_class.traits,
            nodes=sorted(node_names[host_class.pk]),
            credit=host_class.credit,
            quota=quotas[host_class.type].of(host_class.number),
            slots_in_use=used.get((host_class.type, host_class.number), 0),
        )
        for host_class in sorted(
            classes, key=lambda host_class: (list(quotas).index(host_class.type), host_class.number)
        )
    ]
