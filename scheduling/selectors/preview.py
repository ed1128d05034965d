"""What a draft would do to the ranks and to the queue."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Final, NamedTuple

import numpy as np

from fairshare.algorithms.changes import Change
from fairshare.algorithms.standing import Standing, values_for
from fairshare.selectors.standing import current_standing, slurm_commands
from scheduling.algorithms.plan import Plan
from scheduling.algorithms.planner import plan_cycle
from scheduling.models import Job
from scheduling.selectors.snapshot import take_snapshot

ROWS_SHOWN: Final = 200
STARTS_NOW: Final = 0
"""The position of a job that starts."""


class RankMove(NamedTuple):
    """A user's rank before and after a draft. A new user has none before."""

    id: int
    user: str
    account: str
    before: int | None
    after: int


class JobMove(NamedTuple):
    """A job's position in the queue before and after a draft."""

    id: int
    name: str
    user: str
    before: int
    after: int


class Preview(NamedTuple):
    """The largest moves, and how many there are in all."""

    ranks_moved: int
    ranks: list[RankMove]
    jobs_moved: int
    jobs: list[JobMove]
    commands: list[str]


def preview(changes: Sequence[Change], now: datetime) -> Preview:
    """Plan a cycle with and without the changes, and return the ranks and jobs that move."""
    before = current_standing()
    after = before.after(changes)
    # Slurm's own priorities would not follow the draft.
    snapshots = (
        replace(take_snapshot(now, standing=standing), slurm_waits={})
        for standing in (before, after)
    )
    old_plan, new_plan = map(plan_cycle, snapshots)
    job_moves = _job_moves(_positions(old_plan), _positions(new_plan))
    return Preview(*_rank_moves(before, after), *job_moves, slurm_commands(changes))


def _rank_moves(before: Standing, after: Standing) -> tuple[int, list[RankMove]]:
    tree, new_places = after.tree, after.ranking.place
    old_places = values_for(tree.keys, before.tree.keys, before.ranking.place)
    moved = np.flatnonzero(old_places != new_places)
    distance = np.where(old_places == 0, len(new_places), abs(new_places - old_places))
    shown = moved[np.lexsort((new_places[moved], -distance[moved]))][:ROWS_SHOWN]
    return len(moved), [
        RankMove(
            association,
            tree.entries[association].name,
            tree.account_of(association),
            old_place or None,
            new_place,
        )
        for association, old_place, new_place in zip(
            *(column[shown].tolist() for column in (tree.keys, old_places, new_places)), strict=True
        )
    ]


def _positions(plan: Plan) -> dict[int, int]:
    waiting = {job: position for position, job in enumerate(plan.waits, start=1)}
    return waiting | {start.job.id: STARTS_NOW for start in plan.starts}


def _job_moves(old: dict[int, int], new: dict[int, int]) -> tuple[int, list[JobMove]]:
    moved = [job for job in old.keys() & new.keys() if old[job] != new[job]]
    moved.sort(
        key=lambda job: (STARTS_NOW not in (old[job], new[job]), -abs(old[job] - new[job]), job)
    )
    jobs = Job.objects.select_related("user").in_bulk(moved[:ROWS_SHOWN])
    return len(moved), [
        JobMove(job, jobs[job].name, jobs[job].user.username, old[job], new[job])
        for job in moved[:ROWS_SHOWN]
    ]
