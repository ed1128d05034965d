"""Every way in which a job's state may change."""

from enum import StrEnum
from typing import Final

from cluster.engines.protocol import Outcome


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"
    CANCELLING = "cancelling"
    REQUEUING = "requeuing"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"


class Event(StrEnum):
    SUBMIT = "submitted"
    START = "started"
    CANCEL = "cancelled"
    EVICT = "evicted"


STOPPING: Final = (State.CANCELLING, State.REQUEUING)
PLACED: Final = (State.RUNNING, State.SUSPENDED, *STOPPING)
LIVE: Final = (State.PENDING, *PLACED)
ENDED: Final = tuple(state for state in State if state not in LIVE)

TRANSITIONS: Final[dict[tuple[State, Event | Outcome], State]] = {
    (State.PENDING, Event.START): State.RUNNING,
    (State.PENDING, Event.CANCEL): State.CANCELLED,
    (State.RUNNING, Outcome.SUCCEEDED): State.COMPLETED,
    (State.RUNNING, Outcome.FAILED): State.FAILED,
    (State.RUNNING, Outcome.TIMED_OUT): State.TIMEOUT,
    # Nobody here asked for the stop, so it came from outside.
    (State.RUNNING, Outcome.STOPPED): State.FAILED,
    # A job holds its GPUs until the engine confirms that its processes are gone.
    (State.RUNNING, Event.CANCEL): State.CANCELLING,
    (State.RUNNING, Event.EVICT): State.REQUEUING,
    **{(State.CANCELLING, outcome): State.CANCELLED for outcome in Outcome},
    (State.REQUEUING, Event.CANCEL): State.CANCELLING,
    (State.REQUEUING, Outcome.STOPPED): State.PENDING,
    # It ended by itself before the eviction reached it.
    (State.REQUEUING, Outcome.SUCCEEDED): State.COMPLETED,
    (State.REQUEUING, Outcome.FAILED): State.FAILED,
    (State.REQUEUING, Outcome.TIMED_OUT): State.TIMEOUT,
}


def advance(state: str, event: Event | Outcome) -> State:
    """Raises KeyError for a pair that the table lacks."""
    return TRANSITIONS[State(state), event]


def allows(state: str, event: Event) -> bool:
    return (State(state), event) in TRANSITIONS
