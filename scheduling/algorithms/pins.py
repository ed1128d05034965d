"""Pinned jobs: which nodes their groups may use, and whom to evict for them."""

from collections.abc import Sequence
from itertools import chain, combinations, islice
from typing import Final, NamedTuple

from cluster.algorithms.inventory import Inventory, Mask
from scheduling.algorithms import storm
from scheduling.algorithms.admission import ask_for
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.gpu_packing import bays_for
from scheduling.algorithms.strategies.base import Ask, Tuning
from scheduling.algorithms.strategies.bestfit import BestFit
from scheduling.algorithms.tasks import RunningJob, Shape, Slot, TaskGroup, tasks_of

# Past this many sets of victims, a set from which none can be spared has to do.
MAX_SETS_TRIED: Final = 3000


class Pin(NamedTuple):
    rule: str
    roles: frozenset[str]
    """Empty for all."""
    label: str
    is_required: bool
    node: int | None
    """The special node, if there is one."""

    @property
    def lacks_node(self) -> str:
        return f"Pin rule “{self.rule}” wants a node labelled {self.label}, and none is up here"

    def covers(self, group: TaskGroup) -> bool:
        return not self.roles or group.role in self.roles


def special_node(inventory: Inventory, label: str, partition: str) -> int | None:
    among = inventory.with_label(label) & inventory.in_partition(partition) & inventory.is_up
    nodes = [storm.Supervisor(inventory.names[at], (), [label]) for at in among.nonzero()[0]]
    found = storm.special_node(nodes, label)
    return None if found is None else inventory.position[found.id]


def pinned_ask(inventory: Inventory, shape: Shape, pin: Pin, ordinary: Mask) -> Ask:
    """The pinned groups get the special node alone, and the others any ordinary one."""
    special = inventory.named([] if pin.node is None else [inventory.names[pin.node]])
    masks = zip(
        shape,
        ask_for(inventory, shape, special).allowed,
        ask_for(inventory, shape, ordinary & ~special).allowed,
        strict=True,
    )
    return Ask(shape, tuple(on if pin.covers(group) else off for group, on, off in masks))


def why_never_pinned(idle: Capacity, shape: Shape, pin: Pin, partition: str) -> str | None:
    if pin.node is None:
        return None
    inventory = idle.inventory
    ask = pinned_ask(inventory, shape, pin, inventory.in_partition(partition))
    if BestFit(Tuning()).place(idle, [ask]):
        return None
    return (
        f"falls under pin rule “{pin.rule}”, and does not fit with its pinned tasks on "
        f"{inventory.names[pin.node]} and its others elsewhere"
    )


def fewest_victims(
    capacity: Capacity, groups: Shape, node: int, evictable: Sequence[RunningJob]
) -> Sequence[RunningJob] | None:
    """Of equally few, those with the fewest tasks, and then those that have run the least."""
    alone = capacity.only(node)
    held = {
        run.id: [
            (task, Slot(0, slot.bays))
            for task, slot in zip(tasks_of(run.shape), run.slots, strict=True)
            if slot.node == node
        ]
        for run in evictable
    }
    present = sorted(
        (run for run in evictable if held[run.id]), key=lambda r: (len(r.slots), -r.id)
    )

    def makes_room(victims: Sequence[RunningJob]) -> bool:
        emptied = alone.copy()
        for task, slot in chain.from_iterable(held[run.id] for run in victims):
            emptied.release(task, slot)
        return _take_slots(emptied, groups)

    if not makes_room(present):
        return None
    sets = chain.from_iterable(combinations(present, size) for size in range(len(present) + 1))
    if (fewest := next(filter(makes_room, islice(sets, MAX_SETS_TRIED)), None)) is not None:
        return fewest
    victims = present
    for spared in sorted(
        present, key=lambda run: sum(t.gpus * t.gpu_milli for t, _ in held[run.id])
    ):
        if makes_room(rest := [run for run in victims if run is not spared]):
            victims = rest
    return victims


def _take_slots(alone: Capacity, groups: Shape) -> bool:
    """Storm's pinning on a cluster of one node, with each task a component of one executor."""
    for group in sorted(groups, key=lambda group: (not group.is_choosy, -group.gpu_milli)):
        node = storm.Supervisor("", range(min(group.size, alone.room(group)[0])), ["special"])
        components = {str(task): [task] for task in range(group.size)}
        workload = storm.Workload(group.role, group.size, components)
        rule = storm.Rule(group.role, list(components), "special")
        if len(storm.schedule([node], [workload], rule)[group.role]) < group.size:
            return False
        for _ in range(group.size):
            alone.take(group, Slot(0, bays_for(alone, 0, group)))
    return True
