"""Everything that the planner may know, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cluster.algorithms.inventory import Floats, Ints
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.pins import Pin
from scheduling.algorithms.strategies.base import Ask, Tuning
from scheduling.algorithms.tasks import RunningJob, Shape, Slot


class WaitingJob(NamedTuple):
    id: int
    shape: int
    partition: int
    submitted_at: float = 0
    association: int = 0
    nice: int = 0
    qos_factor: float = 0
    attempts: int = 0


class PartitionRules(NamedTuple):
    name: str
    strategy: str = "bestfit"
    tier: int = 1
    factor: float = 0


class Weights(NamedTuple):
    fairshare: float = 100_000
    age: float = 100
    size: float = 0
    partition: float = 10_000
    qos: float = 100_000


class Reason(NamedTuple):
    code: str
    text: str


class Start(NamedTuple):
    job: WaitingJob
    ask: Ask
    slots: list[Slot]
    strategy: str
    best_by_generation: tuple[float, ...] = ()


class Eviction(NamedTuple):
    job: int
    for_job: int
    node: str


@dataclass(frozen=True)
class Snapshot:
    now: float
    capacity: Capacity
    waiting: Sequence[WaitingJob]
    fairshare: Floats
    """Of each waiting job's association."""
    shapes: Mapping[int, Shape]
    partitions: Mapping[int, PartitionRules]
    weights: Weights = field(default_factory=Weights)
    max_age_s: float = 7 * 86400
    tuning: Tuning = field(default_factory=Tuning)
    max_starts: int | None = None
    running: Sequence[RunningJob] = ()
    stopping: frozenset[int] = frozenset()
    """Running jobs that have been told to end."""
    pins: Mapping[int, Pin] = field(default_factory=dict)
    """Of waiting and running jobs."""
    searching: Sequence[Start] = ()
    """Waiting jobs whose room is held while a search looks for better."""


class Queue(NamedTuple):
    """Jobs in the order in which they are considered."""

    ids: Ints
    priority: Floats
    factors: Floats
    """[job, factor], weighted and in the order of Weights."""


@dataclass(frozen=True)
class Plan:
    queue: Queue
    starts: list[Start]
    evictions: list[Eviction]
    waits: dict[int, Reason]
    capacity: Capacity
    """What is left once the starts are made."""
