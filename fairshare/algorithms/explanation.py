"""Explanations of why a user ranks where they do, and of what time alone would do for them."""

from itertools import pairwise
from typing import Final, NamedTuple

import numpy as np

from fairshare.algorithms.fair_tree import fair_tree
from fairshare.algorithms.levels import levels_below_root, subtree_sums
from fairshare.algorithms.standing import Standing

HALF_LIVES_AHEAD: Final = (0.125, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 10)


class Step(NamedTuple):
    """One level of the path from the root to an entry."""

    id: int
    name: str
    under: str
    share: float
    usage: float
    level_fs: float | None
    """The level fair share, or None if it is infinite."""
    users_ahead: int
    """How many users outrank the entry on paths that part from its own at this level."""


class Recovery(NamedTuple):
    """The place that a user would reach after running nothing for this long."""

    after_s: float
    place: int


def path_to(standing: Standing, key: int) -> list[Step]:
    """Return the steps from the root down to the entry.

    Accounts whose shares are `parent` are left out, as they take no part in the ranking.
    """
    tree, ranking = standing.tree, standing.ranking
    under = ranking.competes_under
    positions = [tree.position[key]]
    while positions[-1]:
        positions.append(int(under[positions[-1]]))
    rank = ranking.rank[positions[0]]
    outranks = (ranking.rank > rank) & (rank > 0)
    ahead = subtree_sums(under, levels_below_root(under), outranks.astype(np.int64))
    return [
        Step(
            id=int(tree.keys[position]),
            name=tree.entries[tree.keys[position]].name,
            under=tree.entries[tree.keys[parent_position]].name,
            share=float(ranking.norm_shares[position]),
            usage=float(ranking.effective_usage[position]),
            level_fs=None
            if ranking.level_fs[position] > 1e300
            else float(ranking.level_fs[position]),
            users_ahead=int(ahead[parent_position] - ahead[position]),
        )
        for parent_position, position in pairwise(reversed(positions))
    ]


def what_holds_back(path: list[Step]) -> str:
    """Return a sentence about the level that costs the user the most places."""
    user = path[-1].name
    # Of two levels that cost as many places, the lower is the one that the user can influence.
    step = max(reversed(path), key=lambda step: step.users_ahead)
    total = sum(step.users_ahead for step in path)
    if not total:
        return f"Nobody ranks ahead of {user}."
    verb = "is" if step.users_ahead == 1 else "are"
    ahead = f"{step.users_ahead:,} of the {total:,} users ahead {verb}"
    return (
        f"{user} is held back most within {step.under}: there {_describe_step(step)}, and "
        f"{'the one user ahead is' if total == 1 else ahead} on less served branches."
    )


def where_they_part(standing: Standing, path: list[Step], versus_path: list[Step]) -> str:
    """Return text that compares two users at the level where their paths part."""
    parting = next(
        (pair for pair in zip(path, versus_path, strict=False) if pair[0].id != pair[1].id), None
    )
    if parting is None:
        return "That is the same association."
    first, second = parting
    rank, versus_rank = (
        standing.ranking.rank[standing.tree.position[steps[-1].id]] for steps in (path, versus_path)
    )
    ahead = path if rank > versus_rank else versus_path
    verdict = "They share a rank." if rank == versus_rank else f"So {ahead[-1].name} is ahead."
    if first.level_fs == second.level_fs and rank != versus_rank:
        verdict = f"That is a tie, and the levels below put {ahead[-1].name} ahead."
    return (
        f"Their paths part within {first.under}: {_describe_step(first)}, "
        f"and {_describe_step(second)}. {verdict}"
    )


def recovery(standing: Standing, key: int, half_life_s: float) -> list[Recovery]:
    """Return each gain in place if the user ran nothing more, while others kept their usage up."""
    position = standing.tree.position[key]
    place = standing.ranking.place[position]
    usage = standing.own_usage.copy()
    gains = []
    for half_lives in HALF_LIVES_AHEAD if half_life_s and usage[position] else ():
        usage[position] = standing.own_usage[position] * 0.5**half_lives
        later = fair_tree(standing.tree.arrays, usage, standing.ties).place[position]
        if later < place:
            place = later
            gains.append(Recovery(half_lives * half_life_s, int(later)))
    return gains


def _describe_step(step: Step) -> str:
    return f"{step.name} has {step.share:.1%} of the shares and {step.usage:.1%} of the usage"
