"""A job that holds resources, and the clock of its run."""

from typing import NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement


class RunningJob(NamedTuple):
    """A job together with its live run, whether that is running, suspended or stopping."""

    run_id: int
    """The run's id. A later start has a higher one."""
    job: int
    name: str
    user: str
    association: int
    account: str
    partition: int
    qos: int | None
    limit_s: int | None
    shape: Shape
    placements: list[TaskPlacement]
    cores: list[int]
    """A bit mask for each task."""
    core_use: CoreUse
    started_at: float
    suspended_s: float = 0
    """The time spent in suspensions that have ended."""
    suspended_at: float | None = None
    displaced_by: tuple[int, ...] = ()
    """Jobs that preempted it by suspending it."""
    stop_by: float | None = None
    """When it is killed, once it has been told to end."""
    is_mirrored: bool = False
    """Slurm started it of its own accord, so Sharewood never stops or pauses it."""

    def active_s(self, now: float) -> float:
        return active_seconds(self.started_at, self.suspended_s, self.suspended_at, now)


def active_seconds(
    started_at: float, suspended_s: float, suspended_at: float | None, until: float
) -> float:
    """Return how long a run has really run, which is what its time limit counts.

    `suspended_s` is the time in suspensions that have ended, and `suspended_at` is when the
    present one began.
    """
    return (until if suspended_at is None else suspended_at) - started_at - suspended_s
