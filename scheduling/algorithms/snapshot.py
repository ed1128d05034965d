"""Everything that the planner may know, and what it answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple

from cluster.algorithms.inventory import Floats, Ints, Mask
from cluster.algorithms.oversubscribe import CoreUse, Oversubscribe
from scheduling.algorithms.host_classes.classes import ClassConstraint, HostClasses, Siblings
from scheduling.algorithms.jobs.tasks import RunningJob, Shape, TaskPlacement
from scheduling.algorithms.limits import SiteLimits
from scheduling.algorithms.placement.strategies.base import ConstrainedShape, Tuning
from scheduling.algorithms.preemption.pins import Pin
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.rows.rows import Rows

# A job with no time limit is planned as if it ran this long. It still gets a reservation, so
# it cannot starve, but no start that depends on one is given as an estimate.
UNLIMITED_MS: Final = 2000 * 365 * 86400 * 1000
# When a job that should already have ended is expected to.
OVERDUE_MS: Final = 1000


class WaitingJob(NamedTuple):
    id: int
    shape: int
    partition: int
    submitted_at: float = 0
    association: int = 0
    nice: int = 0
    qos: int | None = None
    attempts: int = 0
    limit_s: int | None = None
    asked_use: int = CoreUse.SOLE
    class_type: str = ""
    class_number: int = 0
    parent: int = 0
    """The array or verified job that it is a member of."""
    class_constraint: ClassConstraint | None = None
    """Set by the planner, on the copies with which it tries each class."""


class PartitionRules(NamedTuple):
    name: str
    strategy: str = "bestfit"
    tier: int = 1
    factor: float = 0
    oversubscribe: Oversubscribe = Oversubscribe()
    max_time_s: int | None = None
    allowed_accounts: frozenset[str] = frozenset()
    preempt_mode: str = "off"
    grace_s: int = 0
    engine: str = "simulated"

    @property
    def rows(self) -> int:
        return self.oversubscribe.rows


class Weights(NamedTuple):
    fairshare: float = 100_000
    age: float = 100
    size: float = 0
    partition: float = 10_000
    qos: float = 100_000


class Maintenance(NamedTuple):
    starts_at: float
    ends_at: float
    nodes: Mask
    reason: str


class Reason(NamedTuple):
    code: str
    text: str


class SlurmWait(NamedTuple):
    """What Slurm says of one of its own waiting jobs."""

    priority: int = 0
    code: str = "None"
    expected_at: float | None = None
    dependency: str = ""


class PlacementRequest(NamedTuple):
    """A job as the placing code takes it."""

    job: int
    partition: int
    constrained: ConstrainedShape
    duration: int
    """In milliseconds. With 0, nothing that is promised for later stands in its way."""
    use: CoreUse


class Candidate(NamedTuple):
    at: int
    """In milliseconds from now."""
    placements: list[TaskPlacement]
    cores: Sequence[int] = ()
    row: int = 0


class Start(NamedTuple):
    job: WaitingJob
    constrained: ConstrainedShape
    placements: list[TaskPlacement]
    cores: Sequence[int]
    use: CoreUse
    strategy: str
    suspends: tuple[int, ...] = ()
    best_by_generation: tuple[float, ...] = ()


class Reservation(NamedTuple):
    at: float
    placements: list[TaskPlacement]
    is_estimate: bool = True
    """False if it follows a job that has no time limit."""


class Eviction(NamedTuple):
    job: int
    cause: str
    is_cancelled: bool = False
    grace_s: int = 0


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
    max_reservations: int = 1000
    backfills: bool = True
    explains: bool = True
    """A replay has no use for reasons, which cost more than the rest of a small cycle."""
    running: Sequence[RunningJob] = ()
    rows: Mapping[int, Rows] = field(default_factory=dict)
    """Of the partitions whose jobs may share cores."""
    slice_s: int | None = 30
    """None if jobs that share cores run together."""
    preempt_by: str = "off"
    limits: SiteLimits = field(default_factory=SiteLimits)
    spent_gpu_milli_s: Mapping[tuple[int, int | None], float] = field(default_factory=dict)
    """By association and QOS, in runs that have ended."""
    maintenance: Sequence[Maintenance] = ()
    reservations: Mapping[int, Reservation] = field(default_factory=dict)
    """Those of the cycle before."""
    pins: Mapping[int, Pin] = field(default_factory=dict)
    """Of waiting and running jobs."""
    searching: Sequence[Start] = ()
    """Waiting jobs whose room is held while a search looks for better."""
    blocked: Mapping[int, Reason] = field(default_factory=dict)
    """Jobs and families that are held, or wait for other jobs."""
    classes: HostClasses | None = None
    siblings: Mapping[int, Siblings] = field(default_factory=dict)
    """By verified job."""
    slurm_waits: Mapping[int, SlurmWait] = field(default_factory=dict)

    def ms(self, at: float) -> int:
        return round((at - self.now) * 1000)

    def duration(self, limit_s: int | None, partition: int, use: CoreUse) -> int:
        """A job that takes turns may have to sit out a slice of every other row for each own."""
        if limit_s is None:
            return UNLIMITED_MS
        rows = self.partitions[partition].rows
        if use is not CoreUse.SHARING or not self.slice_s or rows == 1:
            return limit_s * 1000
        return (limit_s + math.ceil(limit_s / self.slice_s) * self.slice_s * (rows - 1)) * 1000

    def end_of(self, run: RunningJob) -> int:
        return self._ends[run.job]

    def left_ms(self, run: RunningJob) -> int:
        """The longest that it may still need, if nothing preempts it from now on."""
        if run.limit_s is None:
            return UNLIMITED_MS - OVERDUE_MS
        left = round((run.limit_s - run.active_s(self.now)) * 1000)
        whole = self.duration(run.limit_s, run.partition, run.use)
        return max(left, self.ms(run.started_at) + whole)

    @cached_property
    def _ends(self) -> dict[int, int]:
        ends: dict[int, int] = {}
        # A job is suspended only for one that started later, whose end it must wait for.
        for run in sorted(self.running, key=lambda run: -run.id):
            end = max((ends.get(job, 0) for job in run.displaced_by), default=0) + self.left_ms(run)
            if run.stop_by is not None:
                end = min(end, self.ms(run.stop_by))
            ends[run.job] = end if end > 0 else OVERDUE_MS
        return ends


class Queue(NamedTuple):
    """Jobs in the order in which they are considered."""

    ids: Ints
    priority: Floats
    factors: Floats
    """[job, factor], weighted and in the order of Weights."""
    families: Ints


@dataclass(frozen=True)
class Plan:
    queue: Queue
    starts: list[Start]
    evictions: list[Eviction]
    waits: dict[int, Reason]
    reservations: dict[int, Reservation]
    rows: dict[int, Rows]
    capacity: Capacity
    """What is left once the starts are made."""
    search_room: Capacity | None = None
    """What a search may use, with the starts that it re-places taken out."""
    slots_in_use: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """In the window, by type and class."""

    def estimate(self, job: int) -> float | None:
        reservation = self.reservations.get(job)
        return reservation.at if reservation and reservation.is_estimate else None
