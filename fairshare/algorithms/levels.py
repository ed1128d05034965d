"""Walks over a tree given as a parent array, a whole level at a time and with no recursion.

Entry 0 is the root, and is its own parent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.algorithms.inventory import Ints, Mask


def levels_below_root(parent: Ints) -> list[Ints]:
    """Return the entries at depth 1, 2 and so on, each level in stored order."""
    depth, ancestor = (np.arange(len(parent)) > 0).astype(np.int32), parent
    # Each round doubles the distance jumped, so a chain of n takes log n rounds.
    for _ in range(len(parent).bit_length() + 1):
        if not ancestor.any():
            break
        depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
    else:
        raise ValueError("the tree has a cycle")
    # A stable sort of 16-bit keys is a radix sort.
    order = np.argsort(depth.astype(np.min_scalar_type(depth.max())), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depth))[:-1])[1:]


def nearest_ancestor(parent: Ints, skipped: Mask) -> Ints:
    """Return each entry's nearest ancestor that is not skipped. The root is never skipped."""
    ancestor = parent.copy()
    while len(climbing := np.flatnonzero(skipped[ancestor] & (ancestor > 0))):
        ancestor[climbing] = ancestor[ancestor[climbing]]
    return ancestor


def subtree_sums(parent: Ints, levels: list[Ints], values: NDArray[Any]) -> NDArray[Any]:
    """Return each entry's value plus the values of all that is below it."""
    sums = values.copy()
    for level in reversed(levels):
        np.add.at(sums, parent[level], sums[level])
    return sums


def sums_before(group: Ints, sizes: Ints) -> Ints:
    """Return, for entries sorted by group, the total size of those before each in its group."""
    before = np.cumsum(sizes) - sizes
    is_first = np.concatenate([[True], group[1:] != group[:-1]])
    return before - np.maximum.accumulate(before * is_first)


def preorder_positions(parent: Ints, levels: list[Ints], sibling_key: Ints) -> Ints:
    """Return each entry's position in a depth-first walk, with siblings by key, then as stored."""
    sizes = subtree_sums(parent, levels, np.ones(len(parent), dtype=np.int64))
    position = np.zeros(len(parent), dtype=np.int64)
    for level in levels:
        level = level[np.lexsort((sibling_key[level], parent[level]))]
        position[level] = position[parent[level]] + 1 + sums_before(parent[level], sizes[level])
    return position
