"""The constraints that keep a job within one host class, and its replicas on different nodes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cluster.algorithms.host_classes import UNCOMMITTED
from cluster.algorithms.inventory import Ints, Mask
from cluster.algorithms.slots import Quotas
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement, task_count
from scheduling.algorithms.placement.strategies.base import Tuning, constrain
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.resources.capacity import Capacity


class ClassConstraint(NamedTuple):
    """A limit on a job's nodes: those of these classes, less those to avoid."""

    type: str
    classes: tuple[int, ...]
    avoid: frozenset[int] = frozenset()


class Siblings(NamedTuple):
    """What a verified job's replicas need to know of each other."""

    waiting: int = 1
    """How many must find room in the class to be chosen. Once it is, each is on its own."""
    nodes: frozenset[int] = frozenset()
    """The nodes that any of the replicas has or had."""


class HostClasses:
    """The cluster's host classes, and which of them could hold a job."""

    def __init__(
        self,
        idle: Capacity,
        of_nodes: Mapping[str, Ints],
        traits: Mapping[tuple[str, int], str],
        quotas: Mapping[str, Quotas],
    ) -> None:
        """Take `of_nodes` as each node's class under each type, with 0 for unknown."""
        self.idle, self.of_nodes, self.traits, self.quotas = idle, of_nodes, traits, quotas
        self.feasible = lru_cache(maxsize=4096)(self._feasible_classes)

    def name(self, class_type: str, number: int) -> str:
        return f"{class_type} class {number} ({self.traits[class_type, number]})"

    def mask(self, class_constraint: ClassConstraint) -> Mask:
        """Return the nodes that the constraint allows."""
        mask = np.isin(self.of_nodes[class_constraint.type], class_constraint.classes)
        mask[list(class_constraint.avoid)] = False
        return mask

    def class_of(self, class_type: str, placements: Sequence[TaskPlacement]) -> int:
        """Return the class of the first task's node."""
        return int(self.of_nodes[class_type][placements[0].node])

    def open_to(
        self, shape: Shape, partition: str, class_type: str, number: int, siblings: Siblings
    ) -> list[int]:
        """Return the classes that could take the waiting replicas if they were idle.

        A job that is committed to class `number` can have only that one.
        """
        feasible = self.feasible(shape, partition, class_type, siblings)
        return [candidate for candidate in feasible if number in (UNCOMMITTED, candidate)]

    def class_constraints(
        self, shape: Shape, partition: str, class_type: str, number: int, siblings: Siblings
    ) -> list[ClassConstraint]:
        """Return the constraints under which to try the job, one for each class.

        A lone task cannot span classes, so it tries them all at once.
        """
        feasible = self.open_to(shape, partition, class_type, number, siblings)
        if len(feasible) > 1 and siblings.waiting > 1:
            feasible = self._able_to_finish(shape, partition, class_type, siblings)
        if feasible and task_count(shape) == 1:
            return [ClassConstraint(class_type, tuple(feasible), siblings.nodes)]
        return [ClassConstraint(class_type, (candidate,), siblings.nodes) for candidate in feasible]

    def _able_to_finish(
        self, shape: Shape, partition: str, class_type: str, siblings: Siblings
    ) -> list[int]:
        """Return the classes whose nodes that are up could hold all the replicas.

        The first replica commits the rest, and a node that is not up may never come back.
        """
        avoided = siblings.nodes.union((~self.idle.inventory.is_up).nonzero()[0].tolist())
        # Only a class with a node to spare can settle a mismatch.
        for count in (siblings.waiting + 1, siblings.waiting):
            if classes := self.feasible(shape, partition, class_type, Siblings(count, avoided)):
                return classes
        return []

    def _feasible_classes(
        self, shape: Shape, partition: str, class_type: str, siblings: Siblings
    ) -> list[int]:
        inside = self.idle.inventory.in_partition(partition)
        return [
            number
            for number in sorted(set(self.of_nodes[class_type][inside].tolist()) - {0})
            if self._fit_apart(
                shape,
                inside & self.mask(ClassConstraint(class_type, (number,), siblings.nodes)),
                siblings.waiting,
            )
        ]

    def _fit_apart(self, shape: Shape, nodes: Mask, replicas: int) -> bool:
        """Return whether so many replicas fit the idle nodes with no node in common."""
        for _ in range(replicas):
            constrained = constrain(self.idle.inventory, shape, nodes)
            if not (result := BestFit(Tuning()).place(self.idle, [constrained])):
                return False
            nodes[[placement.node for placement in result.placements[0]]] = False
        return True
