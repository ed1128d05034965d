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
STARTS: Final = 0
"""The position of a job that starts."""


class RankMove(NamedTuple):
    id: int
    user: str
    account: str
    before: int | None
    after: int


class JobMove(NamedTuple):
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
    before = current_standing()
    after = before.after(changes)
    # Slurm's own priorities would not follow the draft.
    snapshots = (
        replace(take_snapshot(now, standing=own), slurm_waits={}) for own in (before, after)
    )
    old, new = map(plan_cycle, snapshots)
    jobs = _job_moves(_positions(old), _positions(new))
    return Preview(*_rank_moves(before, after), *jobs, slurm_commands(changes))


def _rank_moves(before: Standing, after: Standing) -> tuple[int, list[RankMove]]:
    tree, new = after.tree, after.ranking.place
    old = values_for(tree.keys, before.tree.keys, before.ranking.place)
    moved = np.flatnonzero(old != new)
    distance = np.where(old == 0, len(new), abs(new - old))
    shown = moved[np.lexsort((new[moved], -distance[moved]))][:ROWS_SHOWN]
    return len(moved), [
        RankMove(key, tree.entries[key].name, tree.account_of(key), was or None, now)
        for key, was, now in zip(*(a[shown].tolist() for a in (tree.keys, old, new)), strict=True)
    ]


def _positions(plan: Plan) -> dict[int, int]:
    waiting = {key: position for position, key in enumerate(plan.waits, start=1)}
    return waiting | {start.job.id: STARTS for start in plan.starts}


def _job_moves(old: dict[int, int], new: dict[int, int]) -> tuple[int, list[JobMove]]:
    moved = [key for key in old.keys() & new.keys() if old[key] != new[key]]
    moved.sort(key=lambda key: (STARTS not in (old[key], new[key]), -abs(old[key] - new[key]), key))
    jobs = Job.objects.select_related("user").in_bulk(moved[:ROWS_SHOWN])
    return len(moved), [
        JobMove(key, jobs[key].name, jobs[key].user.username, old[key], new[key])
        for key in moved[:ROWS_SHOWN]
    ]
