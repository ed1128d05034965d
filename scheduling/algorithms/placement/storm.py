"""Storm's pinning and even spreading, in its own terms.

A node has numbered slots. A workload has components made of numbered executors, and a budget
of slots. A slot holds any number of executors of one workload.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

Port = tuple[str, int]
"""A node and a slot number."""


class Node(NamedTuple):
    id: str
    slots: Sequence[int]
    labels: Collection[str] = ()


@dataclass(frozen=True)
class Topology:
    id: str
    budget: int
    components: Mapping[str, Sequence[int]]
    assigned: Mapping[Port, Sequence[int]] = field(default_factory=dict)


class Rule(NamedTuple):
    workload: str
    components: Sequence[str]
    label: str
    is_required: bool = False


Assignments = dict[str, dict[Port, Sequence[int]]]
"""Executors by slot, by workload."""


def schedule(
    nodes: Sequence[Node], workloads: Sequence[Topology], rule: Rule | None = None
) -> Assignments:
    """One pass: pin, then spread what is left. An executor in no slot is still waiting."""
    assigned: Assignments = {workload.id: dict(workload.assigned) for workload in workloads}
    pinned = next(
        (workload for workload in workloads if rule and workload.id == rule.workload), None
    )
    not_to_spread: set[int] = set()
    if rule and pinned:
        components = [pinned.components.get(name, ()) for name in rule.components]
        if special := special_node(nodes, rule.label):
            _pin(special, pinned.id, components, assigned)
            nodes = [node for node in nodes if node is not special]
        if special or rule.is_required:
            not_to_spread = set().union(*components)

    for workload in sorted(workloads, key=lambda workload: workload.id):
        own = assigned[workload.id]
        waiting = set().union(*workload.components.values()).difference(*own.values())
        executors = sorted(waiting - not_to_spread if workload is pinned else waiting)
        room = max(0, workload.budget - len(own))
        slots = list(islice(interleaved(nodes, _taken(assigned)), min(room, len(executors))))
        own |= {slot: executors[turn :: len(slots)] for turn, slot in enumerate(slots)}
    return assigned


def special_node(nodes: Sequence[Node], label: str) -> Node | None:
    labelled = (node for node in nodes if label in node.labels)
    return min(labelled, key=lambda node: node.id, default=None)


def interleaved(nodes: Sequence[Node], taken: Collection[Port]) -> Iterator[Port]:
    """Each node's first free slot, roomiest node first, then each one's second, and so on."""
    free = [(node.id, _free_slots(node, taken)) for node in nodes]
    free.sort(key=lambda group: (-len(group[1]), group[0]))
    for turn in count():
        if not (free := [(name, slots) for name, slots in free if turn < len(slots)]):
            return
        yield from ((name, slots[turn]) for name, slots in free)


def _pin(
    node: Node, workload: str, components: Sequence[Sequence[int]], assigned: Assignments
) -> None:
    """Each component's waiting executors get one slot to themselves, by eviction if need be."""
    own, pinned = assigned[workload], set().union(*components)
    for component in components:
        if not (waiting := sorted(set(component).difference(*own.values()))):
            continue
        if free := _free_slots(node, _taken(assigned)):
            own[node.id, free[0]] = waiting
            continue
        evictable = [
            (len(executors), port, owner)
            for owner, slots in assigned.items()
            for port, executors in slots.items()
            if port[0] == node.id and (owner != workload or pinned.isdisjoint(executors))
        ]
        if evictable:
            _, port, owner = min(evictable)
            del assigned[owner][port]
            own[port] = waiting


def _free_slots(node: Node, taken: Collection[Port]) -> list[int]:
    return sorted(slot for slot in node.slots if (node.id, slot) not in taken)


def _taken(assigned: Assignments) -> set[Port]:
    return set().union(*assigned.values())
