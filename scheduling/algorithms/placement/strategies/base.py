"""The contract that every strategy keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from cluster.algorithms.inventory import Inventory, Mask
from scheduling.algorithms.jobs.tasks import Shape, TaskGroup, TaskPlacement
from scheduling.algorithms.placement.fragmentation import TaskMix
from scheduling.algorithms.placement.network import Distances
from scheduling.algorithms.resources.capacity import Capacity


class ConstrainedShape(NamedTuple):
    """A job to place, with the nodes that each of its groups may use."""

    shape: Shape
    allowed: tuple[Mask, ...]


def constrain(inventory: Inventory, shape: Shape, among: Mask) -> ConstrainedShape:
    """Pair a shape with the nodes, of `among`, that each group's node lists and labels allow."""

    def allowed(group: TaskGroup) -> Mask:
        mask = among & inventory.named(group.nodes) if group.nodes else among
        if group.excluded_nodes:
            mask = mask & ~inventory.named(group.excluded_nodes)
        for label in group.labels:
            mask = mask & inventory.with_label(label)
        return mask

    return ConstrainedShape(shape, tuple(map(allowed, shape)))


class PlacementResult(NamedTuple):
    """Where a strategy put the tasks, and a search's lowest cost after each generation."""

    placements: list[list[TaskPlacement]]
    """For each job, a placement for each task."""
    best_by_generation: tuple[float, ...] = ()


@dataclass(frozen=True)
class Tuning:
    """The settings of a strategy: network distances, search budget, seed and usual tasks."""

    distances: Distances = field(default_factory=Distances)
    evaluations: int = 600
    seed: int = 0
    typical_tasks: TaskMix = ()
    out_of_time: Callable[[], bool] = lambda: False


class Strategy(ABC):
    """A way to choose nodes and GPUs for jobs.

    It gives a whole valid placement or none, and leaves its inputs untouched.
    """

    best_for: ClassVar[str]
    searches: ClassVar[bool] = False
    """Whether it is a search, which runs once a cycle to re-place the jobs that best fit starts."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning

    @abstractmethod
    def place(
        self, capacity: Capacity, jobs: Sequence[ConstrainedShape]
    ) -> PlacementResult | None: ...
