"""The rules for what a coordinator may change."""

from collections.abc import Iterable

from fairshare.algorithms.changes import Change
from fairshare.algorithms.tree import Tree


def why_unauthorized(name: str, old: Tree, new: Tree, changes: Iterable[Change]) -> str | None:
    """Return why the named user may not make the changes, or None if they may."""
    coordinated = old.coordinated.get(name, set())
    for change in changes:
        trees = [tree for tree, entry in ((old, change.before), (new, change.after)) if entry]
        subject = trees[0].label(change.key)
        # One account must cover both ends of a move, or usage could be shifted out of it.
        if not coordinated.intersection(*(tree.ancestors(change.key) for tree in trees)):
            return f"{subject} is not strictly below an account that you coordinate"
        if not coordinated.intersection(
            *(_competing_ancestors(tree, change.key) for tree in trees)
        ):
            return f"{subject} competes outside your account, whose shares are `parent`"
        options_before = change.before.options if change.before else {}
        if change.after and change.after.options != options_before:
            return f"only an admin may set the limits and QOS of {subject}"
        if change.usage:
            return f"only an admin may set the usage of {subject}"
    return None


def _competing_ancestors(tree: Tree, key: int) -> list[int]:
    """Return the account that the entry competes under, and that account's ancestors."""
    ancestors = list(tree.ancestors(key))
    while tree.entries[ancestors[0]].shares is None:
        ancestors.pop(0)
    return ancestors
