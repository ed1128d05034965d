"""Storm's even spreading, in its own terms. Its pinning is in `preemption/pins.py`.

A node has numbered slots. A topology has numbered executors, and a budget of slots. A slot holds
any number of executors of one topology.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

Slot = tuple[str, int]
"""A node and a slot number."""


class Node(NamedTuple):
    id: str
    slots: Sequence[int]


class Topology(NamedTuple):
    id: str
    budget: int
    executors: Collection[int]
    assigned: Mapping[Slot, Sequence[int]] = {}


def spread(
    nodes: Sequence[Node], topologies: Sequence[Topology]
) -> dict[str, dict[Slot, Sequence[int]]]:
    """Deal each topology's waiting executors round the free slots that its budget allows.

    Return the executors in each slot, by topology. One that is in no slot still waits.
    """
    assigned = {topology.id: dict(topology.assigned) for topology in topologies}
    for topology in sorted(topologies, key=lambda topology: topology.id):
        held = assigned[topology.id]
        waiting = sorted(set(topology.executors).difference(*held.values()))
        wanted = min(max(0, topology.budget - len(held)), len(waiting))
        slots = list(islice(interleaved(nodes, set().union(*assigned.values())), wanted))
        held |= {slot: waiting[turn :: len(slots)] for turn, slot in enumerate(slots)}
    return assigned


def interleaved(nodes: Sequence[Node], taken: Collection[Slot]) -> Iterator[Slot]:
    """Yield each node's first free slot, roomiest node first, then each one's second, and so on."""
    free = [(name, sorted(n for n in slots if (name, n) not in taken)) for name, slots in nodes]
    free.sort(key=lambda node: (-len(node[1]), node[0]))
    for turn in count():
        if not (free := [(name, slots) for name, slots in free if turn < len(slots)]):
            return
        yield from ((name, slots[turn]) for name, slots in free)
