"""Gang time slicing: which of the jobs that share cores run just now, and which are suspended."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.rows.membership import row_jobs


class SliceState(NamedTuple):
    """Whose turn it is in one partition."""

    queue: list[int] = []
    active: list[int] = []
    picked: list[int] = []
    """Those whose turn it is. The other active ones are fillers, and keep their places."""
    ends_at: float | None = None
    """None while no job is suspended."""


class Suspensions(NamedTuple):
    """Which jobs should be suspended just now."""

    slices: dict[int, SliceState]
    """By partition."""
    displaced: set[int]
    """The jobs that have lent their cores to one that preempted them."""
    suspended: set[int]
    """Those, and the jobs whose turn it is not."""

    @property
    def wake_at(self) -> float:
        """When the first of the slices ends."""
        ends = (state.ends_at for state in self.slices.values() if state.ends_at)
        return min(ends, default=math.inf)


def decide_suspensions(
    inventory: Inventory,
    runs: Sequence[RunningJob],
    slices: Mapping[int, SliceState],
    now: float,
    slice_s: int | None,
) -> Suspensions:
    """Advance each partition's slice. With no `slice_s`, jobs that share cores run together."""
    live = {run.job for run in runs}
    staying = [run for run in runs if run.stop_by is None and not run.is_mirrored]
    displaced = {run.job for run in staying if not live.isdisjoint(run.displaced_by)}
    sharing = row_jobs(inventory, (run for run in staying if slice_s and run.job not in displaced))
    advanced = {}
    for partition, state in slices.items():
        cores = {job: row_job.cores for job, row_job in sharing[partition].items()}
        advanced[partition] = advance_slice(state, cores, now, slice_s or 0)
    out_of_turn = (set(state.queue) - set(state.active) for state in advanced.values())
    return Suspensions(advanced, displaced, displaced.union(*out_of_turn))


def advance_slice(
    before: SliceState, cores: Mapping[int, int], now: float, slice_s: float
) -> SliceState:
    """Choose the jobs that run. When a slice has ended, those that had it go to the back.

    `cores` has each job's bit mask, in the order in which they started.
    """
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
