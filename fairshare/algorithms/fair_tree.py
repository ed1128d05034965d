"""Fair Tree: if an account is less served than its sibling, all its users outrank the sibling's.

Mode `documented` does what Slurm's documentation says. Mode `slurm` does what Slurm's code
does, to the digit; docs/fair-share.md lists the differences.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from cluster.algorithms.inventory import Floats, Ints, Mask
from fairshare.algorithms.levels import (
    levels_below_root,
    nearest_ancestor,
    preorder_positions,
    subtree_sums,
    sums_before,
)

Numbers = NDArray[Any]
"""Floats, 80-bit floats, or Fractions."""

FROM_PARENT: Final = -1
# Floats this close are one value that took two routes through the rounding.
TIE_TOLERANCE: Final = 1e-12
SLURM_NO_VALUE: Final = 2**32 - 2


class Ties(StrEnum):
    DOCUMENTED = "documented"
    SLURM = "slurm"


@dataclass(frozen=True)
class ShareArrays:
    """A tree in stored order, with the root first."""

    parent: Ints
    shares: Ints
    is_user: Mask


@dataclass(frozen=True)
class Ranking:
    competes_under: Ints
    usage: Numbers
    """Own usage plus all that is below."""
    norm_shares: Floats
    effective_usage: Numbers
    level_fs: Numbers
    rank: Ints
    """From the number of users for the best, downwards; 0 for accounts."""
    users: int

    @property
    def fairshare(self) -> Floats:
        return self.rank / max(1, self.users)

    @property
    def place(self) -> Ints:
        """1 for the best user, as people count; 0 for accounts."""
        return np.where(self.rank > 0, self.users + 1 - self.rank, 0)


def fair_tree(tree: ShareArrays, own_usage: Numbers, ties: Ties = Ties.DOCUMENTED) -> Ranking:
    """Usage given as Fractions is ranked exactly in mode `documented`."""
    defers = tree.shares == FROM_PARENT
    under = nearest_ancestor(tree.parent, defers & ~tree.is_user)
    stored_levels = levels_below_root(tree.parent)
    levels = stored_levels if (under == tree.parent).all() else levels_below_root(under)

    shares = np.maximum(tree.shares, 0)
    shares[0] = 0
    sibling_shares = np.zeros_like(shares)
    np.add.at(sibling_shares, under, shares)
    if ties is Ties.SLURM:
        sibling_shares %= 2**32
        usage = _slurm_usage(tree, stored_levels, own_usage)
    else:
        usage = subtree_sums(tree.parent, stored_levels, own_usage)
    norm_shares = _ratio(shares, sibling_shares[under])
    effective_usage = _ratio(usage, usage[under])

    if usage.dtype == object:
        level_fs = _ratio(shares * usage[under], sibling_shares[under] * usage)
    else:
        level_fs = _ratio(norm_shares, effective_usage)
    level_fs[(effective_usage == 0) & (norm_shares > 0)] = np.inf
    level_fs[defers] = np.inf
    norm_shares[defers] = norm_shares[under[defers]]

    if ties is Ties.SLURM:
        level_fs[defers & ~tree.is_user] = SLURM_NO_VALUE
        rank = _slurm_ranks(under, levels, tree.is_user, _descending_order(level_fs, 0))
    else:
        tolerance = 0 if usage.dtype == object else TIE_TOLERANCE
        rank = _merged_ranks(under, levels, tree.is_user, _descending_order(level_fs, tolerance))
    users = int(tree.is_user.sum())
    return Ranking(under, usage, norm_shares, effective_usage, level_fs, rank, users)


def _merged_ranks(under: Ints, levels: list[Ints], is_user: Mask, order: Ints) -> Ints:
    """Tied siblings form one *band*, and the children of a band's accounts form one list.

    A band's own users come first, and share their rank with the first band below it.
    """
    users_below = subtree_sums(under, levels, is_user.astype(np.int64))
    rank = np.zeros(len(under), dtype=np.int64)
    band = np.zeros(len(under), dtype=np.int64)
    # Per band of the level above: its rank, and the counter once its own users are ranked.
    band_rank = counter = users_below[:1]
    keys_per_band = int(order.max()) + 1
    for level in levels:
        level = level[users_below[level] > 0]
        if not len(level):
            break
        keys = band[under[level]] * keys_per_band + order[level]
        keys, band[level] = np.unique(keys, return_inverse=True)
        above = keys // keys_per_band
        ahead = sums_before(above, np.bincount(band[level], users_below[level]).astype(np.int64))
        band_rank = np.where(ahead == 0, band_rank[above], counter[above] - ahead)
        counter = counter[above] - ahead - np.bincount(band[level], is_user[level]).astype(np.int64)
        rank[level] = band_rank[band[level]]
    return rank * is_user


def _slurm_ranks(under: Ints, levels: list[Ints], is_user: Mask, order: Ints) -> Ints:
    """A plain depth-first walk, in which a tied user repeats the last rank given to anyone."""
    position = preorder_positions(under, levels, order * 2 + ~is_user)
    is_tied = np.zeros(len(under), dtype=bool)
    for level in levels:
        level = level[np.argsort(position[level])]
        is_first = position[level] == position[under[level]] + 1
        as_before = order[level] == order[np.roll(level, 1)]
        is_tied[level] = np.where(is_first, is_tied[under[level]], as_before)
    users = np.flatnonzero(is_user)
    users = users[np.argsort(position[users])]
    rank = np.zeros(len(under), dtype=np.int64)
    rank[users] = len(users) - np.maximum.accumulate(np.arange(len(users)) * ~is_tied[users])
    return rank


def _slurm_usage(tree: ShareArrays, levels: list[Ints], own_usage: Numbers) -> Numbers:
    """Slurm adds each subtree up one entry at a time in stored order, in 80-bit floats."""
    if own_usage.dtype == object:
        exact = [(str(value.numerator), str(value.denominator)) for value in own_usage]
        own_usage = np.divide(*np.array(exact).astype(np.longdouble).T)
    usage = own_usage.astype(np.longdouble)
    position = preorder_positions(tree.parent, levels, np.zeros_like(tree.parent))
    sizes = subtree_sums(tree.parent, levels, np.ones_like(tree.parent))
    in_order = np.empty_like(usage)
    in_order[position] = usage
    for account in np.flatnonzero(sizes > 1):
        first = position[account]
        usage[account] = in_order[first : first + sizes[account]].cumsum()[-1]
    return usage


def _ratio(top: Numbers, bottom: Numbers) -> Numbers:
    """0 where the bottom is."""
    is_zero = bottom == 0
    with np.errstate(over="ignore"):
        return top * ~is_zero / (bottom + is_zero)


def _descending_order(values: Numbers, tolerance: float) -> Ints:
    """0 for the highest value, 1 for the next and so on, with one number for tied values."""
    by_value = np.argsort(values)[::-1]
    ordered = values[by_value]
    threshold = ordered[:-1] * (1 - tolerance) if tolerance else ordered[:-1]
    order = np.zeros(len(values), dtype=np.int64)
    order[by_value[1:]] = np.cumsum(ordered[1:] < threshold)
    return order
