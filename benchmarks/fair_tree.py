"""One Fair Tree pass against a plain recursive version, at 5,000 and 50,000 associations."""

import math
import random

import numpy as np

from benchmarks.timing import cpu_seconds
from fairshare.algorithms.fair_tree import Ties, fair_tree
from fairshare.algorithms.tree import Entry, Tree


def three_levels(size: int) -> tuple[Tree, list[float]]:
    """Faculties, groups of about 25, and users, of whom a third have run nothing."""
    rng = random.Random(size)
    faculties, groups = range(2, 22), range(22, 22 + size // 25)
    entries = {1: Entry(None, "root")}
    for key in range(2, size + 1):
        is_user = key >= groups.stop
        parent = 1 if key in faculties else rng.choice(groups if is_user else faculties)
        entries[key] = Entry(
            parent, f"{'u' if is_user else 'a'}{key}", is_user, shares=rng.randint(1, 1000)
        )
    usage = [rng.uniform(1, 1e6) * (e.is_user and rng.random() > 1 / 3) for e in entries.values()]
    return Tree(entries), usage


def plain_ranks(
    parent: list[int], shares: list[int], is_user: list[bool], own: list[float]
) -> list[int]:
    """Mode `documented`, less `parent` shares and the tolerance for rounding."""
    children: list[list[int]] = [[] for _ in parent]
    for entry in range(1, len(parent)):
        children[parent[entry]].append(entry)
    usage, rank = own.copy(), [0] * len(parent)
    counter = current = sum(is_user)

    def add_up(account: int) -> None:
        for child in children[account]:
            if children[child]:
                add_up(child)
            usage[account] += usage[child]

    def walk(accounts: list[int]) -> None:
        nonlocal counter, current
        tied: dict[float, list[int]] = {}
        for account in accounts:
            per_share = usage[account] / (sum(shares[child] for child in children[account]) or 1)
            for child in children[account]:
                level_fs = shares[child] * per_share / usage[child] if usage[child] else math.inf
                tied.setdefault(level_fs, []).append(child)
        for level_fs in sorted(tied, reverse=True):
            below = []
            for entry in tied[level_fs]:
                if is_user[entry]:
                    rank[entry] = current
                    counter -= 1
                elif children[entry]:
                    below.append(entry)
            if below:
                walk(below)
            current = counter

    add_up(0)
    walk([0])
    return rank


def measure(size: int) -> float:
    tree, usage = three_levels(size)
    arrays, own = tree.arrays, np.array(usage)
    lists = arrays.parent.tolist(), arrays.shares.tolist(), arrays.is_user.tolist()
    numpy_s, ranking = cpu_seconds(lambda: fair_tree(arrays, own), repeats=15)
    slurm_s, _ = cpu_seconds(lambda: fair_tree(arrays, own, Ties.SLURM), repeats=15)
    plain_s, rank = cpu_seconds(lambda: plain_ranks(*lists, usage), repeats=15)
    assert ranking.rank.tolist() == rank
    print(
        f"{size:,}: documented {numpy_s * 1000:.1f} ms, plain Python {plain_s * 1000:.1f} ms: "
        f"{plain_s / numpy_s:.1f} times; mode slurm {slurm_s * 1000:.1f} ms"
    )
    return numpy_s


if __name__ == "__main__":
    small_s, large_s = measure(5_000), measure(50_000)
    print(f"Ten times the associations take {large_s / small_s:.1f} times as long")
