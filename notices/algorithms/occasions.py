"""Which notice a line of a job's history, or the clock of its run, calls for."""

from collections.abc import Collection
from typing import Final

from scheduling.algorithms.jobs.lifecycle import ENDED, FAILURES, Event
from scheduling.algorithms.jobs.occasions import Occasion

LAST_PART_OF_LIMIT: Final = 0.1
TIME_TO_ACT_S: Final = 300


def occasion_of(event: str, state: str, asked: Collection[str]) -> Occasion | None:
    """Return the occasion that a line of history is, among those asked for.

    A failure is also an end, and is told once. A job that will run again is pending, so is neither.
    """
    candidates = {
        Occasion.START: event == Event.START,
        Occasion.FAIL: state in FAILURES,
        Occasion.END: state in ENDED,
    }
    return next((name for name, holds in candidates.items() if holds and name in asked), None)


def is_near_limit(active_s: float, limit_s: int) -> bool:
    """Say whether a run is in the last tenth of its limit, or the last minutes of a short one."""
    return limit_s - active_s <= max(limit_s * LAST_PART_OF_LIMIT, min(TIME_TO_ACT_S, limit_s / 2))
