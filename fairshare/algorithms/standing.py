"""A tree together with its usage, and so its ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cluster.algorithms.inventory import Floats, Ints
from fairshare.algorithms.changes import Change, applied
from fairshare.algorithms.fair_tree import Ranking, Ties, fair_tree
from fairshare.algorithms.levels import levels_below_root
from fairshare.algorithms.tree import Tree


@dataclass(frozen=True)
class Standing:
    """A share tree with each entry's own usage, from which the ranking follows."""

    tree: Tree
    own_usage: Floats
    ties: Ties = Ties.DOCUMENTED
    usage_of_removed: tuple[tuple[int, int, float], ...] = ()
    """(key, parent, usage) of removed entries. It is part of an ancestor's own usage."""

    @cached_property
    def ranking(self) -> Ranking:
        return fair_tree(self.tree.arrays, self.own_usage, self.ties)

    @cached_property
    def promised(self) -> Floats:
        """Return each entry's share of the whole cluster; 0 for one whose shares are `parent`."""
        under = self.ranking.competes_under
        promised = np.where(self.tree.arrays.shares < 0, 0, self.ranking.norm_shares)
        promised[0] = 1
        for level in levels_below_root(under):
            promised[level] *= promised[under[level]]
        return promised

    @cached_property
    def received(self) -> Floats:
        """Return each entry's fraction of all usage."""
        usage = self.ranking.usage.astype(float)
        return usage / (usage[0] or 1)

    def usage_of(self, key: int) -> float:
        """Return the entry's own usage, or 0 if it is not in the tree."""
        position = self.tree.position.get(key)
        return 0.0 if position is None else float(self.own_usage[position])

    def fairshare_of(self, keys: Ints) -> Floats:
        return values_for(keys, self.tree.keys, self.ranking.fairshare)

    def after(self, changes: Sequence[Change]) -> "Standing":
        """Return the standing after the changes.

        A removed entry leaves its usage to its account, and a restored one takes it back.
        """
        tree = applied(self.tree, changes)
        usage = values_for(tree.keys, self.tree.keys, self.own_usage)
        parents = {key: parent for key, parent, _ in self.usage_of_removed}
        parents |= {c.key: c.before.parent or 0 for c in changes if c.before and not c.after}
        restored = {change.key for change in changes if not change.before}
        for key, _, amount in self.usage_of_removed if restored & parents.keys() else ():
            old_holder, new_holder = (
                nearest_in_tree(key, parents, self.tree),
                nearest_in_tree(key, parents, tree),
            )
            if old_holder != new_holder and old_holder in tree.position:
                usage[tree.position[old_holder]] -= amount
                usage[tree.position[new_holder]] += amount
        for change in changes:
            if not change.after:
                usage[tree.position[nearest_in_tree(change.key, parents, tree)]] += self.usage_of(
                    change.key
                )
        for change in changes:
            if change.usage:
                usage[tree.position[change.key]] = change.usage[1]
        return Standing(tree, usage.clip(min=0), self.ties)


def nearest_in_tree(key: int, parents_of_removed: dict[int, int], tree: Tree) -> int:
    """Return the key itself if the tree has it, or else its nearest ancestor that the tree has."""
    while key not in tree.entries:
        key = parents_of_removed.get(key, tree.root)
    return key


def values_for(wanted: Ints, keys: Ints, values: np.ndarray) -> np.ndarray:
    """Return the value of each wanted key, or 0 for one that is not among the keys."""
    order = np.argsort(keys, kind="stable")
    positions = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[positions] == wanted, values[positions], 0)
