"""What the scheduler asks of whatever runs its jobs. Times are seconds since the epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol


@dataclass(frozen=True, slots=True)
class TaskLaunch:
    name: str
    node: str
    gpus: Sequence[int]


@dataclass(frozen=True, slots=True)
class Launch:
    run_id: int
    job_id: int
    started_at: float
    time_limit_s: int | None
    command: str
    duration_s: float | None
    tasks: Sequence[TaskLaunch]
    suspended_s: float = 0
    """In suspensions that have ended."""
    suspended_at: float | None = None


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True)
class Ending:
    run_id: int
    at: float
    outcome: Outcome
    exit_code: int | None = None
    cause: str = ""


class LogPart(NamedTuple):
    data: bytes
    offset: int


class Engine(Protocol):
    def launch(self, launch: Launch) -> None:
        """Start the run. Safe to repeat, also after a restart: it never runs twice."""

    def stop(self, run_id: int, by: float) -> None:
        """Ask a launched run to end, and from that moment insist. Safe to repeat."""

    def suspend(self, run_id: int, now: float) -> None:
        """Pause its tasks, and the clock of its time limit. Safe to repeat."""

    def resume(self, run_id: int, now: float) -> None:
        """Safe to repeat."""

    def endings(self, now: float) -> list[Ending]:
        """The runs whose tasks are all gone. Each is reported until it is forgotten."""

    def forget(self, run_id: int) -> None:
        """The ending is stored, and need not be reported again."""

    def read_log(self, run_id: int, *, limit: int, offset: int | None = None) -> LogPart:
        """At most `limit` bytes of output, from `offset` or else the last ones."""
