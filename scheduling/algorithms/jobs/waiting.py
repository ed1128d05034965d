"""A job that waits, and why it does."""

from typing import NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.host_classes.classes import ClassConstraint


class WaitingJob(NamedTuple):
    """A pending job. Its shape, partition, association and QOS are given by their ids."""

    id: int
    shape_id: int
    partition: int
    submitted_at: float = 0
    association: int = 0
    nice: int = 0
    qos: int | None = None
    attempts: int = 0
    limit_s: int | None = None
    asked_core_use: int = CoreUse.OWN_CORES
    class_type: str = ""
    """The type of host class that it must keep to, if any."""
    class_number: int = 0
    """The class that it is committed to, or 0."""
    parent: int = 0
    """The array or verified job that it is a member of, or 0."""
    changes: int = 0
    """How often it has been changed. What was planned for it before a change no longer holds."""
    class_constraint: ClassConstraint | None = None
    """Set by the planner, on the copies with which it tries each class."""


class Reason(NamedTuple):
    """Why a job waits: a code for programs, and a sentence for its owner."""

    code: str
    text: str

    @property
    def is_block(self) -> bool:
        """Whether the job is passed over for now, wherever it stands in the queue."""
        return self.code in ("held", "dependency", "dependency_never", "begin_time", "cannot_run")
