"""Gang time slicing: which of a partition's jobs that share cores run just now."""

from collections.abc import Mapping
from typing import NamedTuple


class SliceState(NamedTuple):
    queue: list[int] = []
    active: list[int] = []
    picked: list[int] = []
    """Those whose turn it is. The other active ones are fillers, and keep their places."""
    ends_at: float | None = None
    """None while no job is suspended."""


def advance_slice(
    before: SliceState, cores: Mapping[int, int], now: float, slice_s: float
) -> SliceState:
    """`cores` has each job's bit mask, in the order in which they started."""
    queue = [job for job in dict.fromkeys([*before.queue, *cores]) if job in cores]
    is_new_slice = before.ends_at is not None and now >= before.ends_at
    if is_new_slice:
        queue.sort(key=set(before.picked).__contains__)

    active, used = [], 0
    for job in queue if is_new_slice else [*before.active, *queue]:
        if job in cores and not used & cores[job]:
            active.append(job)
            used |= cores[job]

    if len(active) == len(queue):
        return SliceState(queue, active)
    if is_new_slice or before.ends_at is None:
        return SliceState(queue, active, active, now + slice_s)
    return SliceState(queue, active, before.picked, before.ends_at)
