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
    """The mode of ranking, which decides how tied siblings are treated."""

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
    """The result of Fair Tree, as arrays in the tree's stored order."""

    competes_under: Ints
    usage: Numbers
    """Own usage plus all that is below."""
    norm_shares: Floats
    effective_usage: Numbers
    level_fs: Numbers
    rank: Ints
    """Each user's rank, from the number of users for the best, downwards; 0 for accounts."""
    users: int

    @property
    def fairshare(self) -> Floats:
        """Return each entry's fair-share factor: 1 for the best user; 0 for accounts."""
        return self.rank / max(1, self.users)

    @property
    def place(self) -> Ints:
        """Return each entry's place as people count: 1 for the best user; 0 for accounts."""
        return np.where(self.rank > 0, self.users + 1 - self.rank, 0)


def fair_tree(tree: ShareArrays, own_usage: Numbers, ties: Ties = Ties.DOCUMENTED) -> Ranking:
    """Rank the users. Usage given as Fractions is ranked exactly in mode `documented`."""
    uses_parent_shares = tree.shares == FROM_PARENT
    under = nearest_ancestor(tree.parent, uses_parent_shares & ~tree.is_user)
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
    level_fs[uses_parent_shares] = np.inf
    norm_shares[uses_parent_shares] = norm_shares[under[uses_parent_shares]]

    if ties is Ties.SLURM:
        level_fs[uses_parent_shares & ~tree.is_user] = SLURM_NO_VALUE
        rank = _slurm_ranks(under, levels, tree.is_user, _descending_order(level_fs, 0))
    else:
        tolerance = 0 if usage.dtype == object else TIE_TOLERANCE
        rank = _merged_ranks(under, levels, tree.is_user, _descending_order(level_fs, tolerance))
    users = int(tree.is_user.sum())
    return Ranking(
        competes_under=under,
        usage=usage,
        norm_shares=norm_shares,
        effective_usage=effective_usage,
        level_fs=level_fs,
        rank=rank,
        users=users,
    )


def _merged_ranks(under: Ints, levels: list[Ints], is_user: Mask, order: Ints) -> Ints:
    """Rank the users with tied siblings merged, as Slurm's documentation says.

    Tied siblings form one *band*, and the children of a band's accounts form one list. A band's own
    users come first, and share their rank with the first band below it.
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
        parent_band = keys // keys_per_band
        ahead = sums_before(
            parent_band, np.bincount(band[level], users_below[level]).astype(np.int64)
        )
        band_rank = np.where(ahead == 0, band_rank[parent_band], counter[parent_band] - ahead)
        counter = (
            counter[parent_band] - ahead - np.bincount(band[level], is_user[level]).astype(np.int64)
        )
        rank[level] = band_rank[band[level]]
    return rank * is_user


def _slurm_ranks(under: Ints, levels: list[Ints], is_user: Mask, order: Ints) -> Ints:
    """Rank in a plain depth-first walk. A tied user repeats the last rank given to anyone."""
    position = preorder_positions(under, levels, order * 2 + ~is_user)
    is_tied = np.zeros(len(under), dtype=bool)
    for level in levels:
        level = level[np.argsort(position[level])]
        is_first = position[level] == position[under[level]] + 1
        ties_with_previous = order[level] == order[np.roll(level, 1)]
        is_tied[level] = np.where(is_first, is_tied[under[level]], ties_with_previous)
    users = np.flatnonzero(is_user)
    users = users[np.argsort(position[users])]
    rank = np.zeros(len(under), dtype=np.int64)
    rank[users] = len(users) - np.maximum.accumulate(np.arange(len(users)) * ~is_tied[users])
    return rank


def _slurm_usage(tree: ShareArrays, levels: list[Ints], own_usage: Numbers) -> Numbers:
    """Sum each subtree as Slurm does: one entry at a time in stored order, in 80-bit floats."""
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


def _ratio(numerator: Numbers, denominator: Numbers) -> Numbers:
    """Divide element by element, giving 0 where the denominator is 0."""
    is_zero = denominator == 0
    with np.errstate(over="ignore"):
        return numerator * ~is_zero / (denominator + is_zero)


def _descending_order(values: Numbers, tolerance: float) -> Ints:
    """Number the values from 0 for the highest, with one number for tied values."""
    by_value = np.argsort(values)[::-1]
    ordered = values[by_value]
    threshold = ordered[:-1] * (1 - tolerance) if tolerance else ordered[:-1]
    order = np.zeros(len(values), dtype=np.int64)
    order[by_value[1:]] = np.cumsum(ordered[1:] < threshold)
    return order
