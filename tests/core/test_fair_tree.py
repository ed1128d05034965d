import math
import random
from fractions import Fraction
from itertools import combinations, groupby, pairwise

import numpy as np
import pytest
from hypothesis import given, settings

from fairshare.algorithms.fair_tree import Ties, fair_tree
from fairshare.algorithms.thinning import samples_to_drop
from fairshare.algorithms.tree import Entry, Tree
from fairshare.algorithms.usage import accrued, decay
from tests.core.clusters import seeds


def random_tree(rng):
    """Few distinct values, so that ties are everywhere."""
    entries, usage, accounts = {1: Entry(None, "root")}, {1: Fraction(0)}, [1]
    for key in range(2, rng.randint(3, 40)):
        is_user = rng.random() < 0.65
        shares = rng.choice([0, 1, 1, 1, 2, 3, None])
        entries[key] = Entry(rng.choice(accounts), f"e{key}", is_user, shares=shares)
        usage[key] = Fraction(rng.choice([0, 1, 2, 3, 6]), 10) * (is_user or rng.random() < 0.1)
        accounts += [] if is_user else [key]
    return entries, usage


def ranks(entries, usage, kind=float, ties=Ties.DOCUMENTED):
    own = np.array([usage[key] for key in entries], dtype=kind)
    ranking = fair_tree(Tree(entries).arrays, own, ties)
    pairs = zip(entries.items(), ranking.rank.tolist(), strict=True)
    return {key: rank for (key, entry), rank in pairs if entry.is_user}


class Reference:
    """The specification, step by step, in exact arithmetic."""

    def __init__(self, entries, usage):
        self.entries, self.own = entries, usage

    def children(self, key):
        return [child for child, entry in self.entries.items() if entry.parent == key]

    def usage(self, key):
        return self.own[key] + sum(map(self.usage, self.children(key)))

    def contenders(self, key):
        for child in self.children(key):
            entry = self.entries[child]
            yield from (
                self.contenders(child) if entry.shares is None and not entry.is_user else [child]
            )

    def users(self, key):
        if self.entries[key].is_user:
            return [key]
        return [user for child in self.contenders(key) for user in self.users(child)]

    def level_fs(self, key, under):
        shares = self.entries[key].shares
        if shares == 0:
            return 0
        if shares is None or not self.usage(key):
            return math.inf
        total = sum(self.entries[other].shares or 0 for other in self.contenders(under))
        return Fraction(shares, total) / (self.usage(key) / self.usage(under))

    def tiers(self, accounts):
        """Groups of users who share a rank, best first."""
        scored = [
            (self.level_fs(c, a), c) for a in accounts for c in self.contenders(a) if self.users(c)
        ]
        tiers = []
        for _, tied in groupby(sorted(scored, reverse=True), key=lambda pair: pair[0]):
            keys = [key for _, key in tied]
            below = self.tiers([key for key in keys if not self.entries[key].is_user]) or [[]]
            tiers += [[key for key in keys if self.entries[key].is_user] + below[0], *below[1:]]
        return tiers

    def ranks(self):
        ranks = {}
        for tier in self.tiers([1]):
            ranks |= dict.fromkeys(tier, len(self.users(1)) - len(ranks))
        return ranks


@pytest.mark.parametrize("kind", [float, object], ids=["floats", "fractions"])
@settings(max_examples=300)
@given(seed=seeds)
def test_ranks_equal_the_exact_reference(kind, seed):
    entries, usage = random_tree(random.Random(seed))
    assert ranks(entries, usage, kind) == Reference(entries, usage).ranks()


@settings(max_examples=200)
@given(seed=seeds)
def test_every_user_of_a_less_served_account_outranks_its_siblings(seed):
    entries, usage = random_tree(random.Random(seed))
    reference, rank = Reference(entries, usage), ranks(entries, usage)
    for under in (key for key, entry in entries.items() if entry.shares is not None):
        siblings = sorted(reference.contenders(under), key=lambda c: reference.level_fs(c, under))
        for worse, better in combinations(filter(reference.users, siblings), 2):
            if reference.level_fs(worse, under) < reference.level_fs(better, under):
                lowest = min(rank[user] for user in reference.users(better))
                assert all(rank[user] < lowest for user in reference.users(worse))


@settings(max_examples=200)
@given(seed=seeds)
def test_stored_order_never_matters(seed):
    rng = random.Random(seed)
    entries, usage = random_tree(rng)
    shuffled = {key: entries[key] for key in [1, *rng.sample(list(entries)[1:], len(entries) - 1)]}
    assert ranks(shuffled, usage) == ranks(entries, usage)


def test_tied_accounts_merge_only_in_mode_documented():
    entries = {1: Entry(None, "root"), 2: Entry(1, "a"), 3: Entry(1, "b")}
    usage = {1: 0, 2: 0, 3: 0, 100: 100, 900: 900, 400: 400, 600: 600}
    entries |= {
        key: Entry(2 if key in (100, 900) else 3, f"u{key}", True) for key in list(usage)[3:]
    }
    assert ranks(entries, usage) == {100: 4, 400: 3, 600: 2, 900: 1}
    assert ranks(entries, usage, ties=Ties.SLURM) == {100: 4, 900: 3, 400: 3, 600: 1}


@pytest.mark.parametrize("ties", Ties)
def test_a_tree_thousands_of_levels_deep_is_ranked(ties):
    depth = 4000
    entries = {key: Entry(key - 1 or None, f"a{key}") for key in range(1, depth + 1)}
    entries |= {-key: Entry(key, f"u{key}", is_user=True, shares=9) for key in range(1, depth + 1)}
    rank = ranks(entries, {key: int(key < 0) for key in entries}, ties=ties)
    assert [rank[-key] for key in range(1, depth + 1)] == list(range(depth, 0, -1))


@pytest.mark.parametrize("half_life_s", [0, 60, 7 * 86400])
def test_usage_does_not_depend_on_how_the_time_is_cut(half_life_s):
    def charged(cuts):
        total = 0
        for since, until in pairwise(cuts):
            total = total * decay(until - since, half_life_s) + accrued(
                2, since, until, until, half_life_s
            )
        return total

    cuts = sorted([0, 5000, *np.random.default_rng(1).uniform(0, 5000, 1000)])
    assert charged(cuts) == pytest.approx(charged([0, 5000]), rel=1e-10)


def test_a_year_of_history_stays_small_and_keeps_every_age():
    kept, year = [], 365 * 86400
    for now in range(0, year, 1800):
        kept.append(now)
        for position in reversed(samples_to_drop(kept, now)):
            del kept[position]
    assert len(kept) < 150
    assert kept[0] == 0
    assert all(
        later - earlier <= max(1800, (now - earlier) / 3) for earlier, later in pairwise(kept)
    )
