"""What the scheduler asks of whatever runs its jobs. Times are seconds since the epoch."""

import errno
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, NamedTuple, Protocol

STANDARD_OUTPUT: Final = "-"


@dataclass(frozen=True, slots=True)
class TaskLaunch:
    name: str
    node: str
    gpus: Sequence[int]
    cores: Sequence[int] = ()
    """Numbered across the engine's nodes."""
    memory_mib: int = 0
    gpu_model: str = ""

    @property
    def role(self) -> str:
        return self.name.rpartition("-")[0]


@dataclass(frozen=True, slots=True)
class ExecSpec:
    """How a job's command is run. A job stores the fields that differ from these."""

    arguments: Sequence[str] = ()
    """Of the script. Without a script, they are the program and its arguments."""
    folder: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    output: str = ""
    error: str = ""
    appends: bool = False
    compare: Sequence[str] = ()
    """Files in the run's folder, or STANDARD_OUTPUT, to take a digest of."""
    ranks: int = 0
    """If set, the script runs once, and its `srun` starts this many processes."""
    cpus_per_rank: int = 0
    gpus_per_rank: int = 0
    warning_signal: str = ""
    warning_s: int = 0


@dataclass(frozen=True, slots=True)
class JobMetadata:
    """What a job may want to know about itself."""

    name: str = "job"
    user: str = ""
    account: str = ""
    partition: str = ""
    attempt: int = 1
    parent: int | None = None
    index: int | None = None
    """In its array, or among its replicas."""
    array: Sequence[int] = ()
    """The array's least and greatest index, and its size."""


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
    exec_spec: ExecSpec = field(default_factory=ExecSpec)
    metadata: JobMetadata = field(default_factory=JobMetadata)
    unix_user: str = ""
    fault_rate: float = 0
    """The chance that a simulated run gives a wrong result."""


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    OUT_OF_MEMORY = "out of memory"
    STOPPED = "stopped"
    LOST = "lost"
    NOT_STARTED = "not started"
    """The engine found no room after all. Nothing ran, so the job may safely wait again."""


@dataclass(frozen=True, slots=True)
class Ending:
    run_id: int
    at: float
    outcome: Outcome
    exit_code: int | None = None
    cause: str = ""
    digest: str = ""


class LogPart(NamedTuple):
    data: bytes
    offset: int


def is_disk_full(error: Exception) -> bool:
    """That is no one job's fault. The call that raised it is simply made again later."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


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
