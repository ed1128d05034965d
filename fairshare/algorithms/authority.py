"""What a coordinator may change."""

from collections.abc import Iterable

from fairshare.algorithms.changes import Change
from fairshare.algorithms.tree import Tree


def why_unauthorized(name: str, old: Tree, new: Tree, changes: Iterable[Change]) -> str | None:
    """Why this user may not make the changes, or None if they may."""
    own = old.coordinated.get(name, set())
    for change in changes:
        sides = [tree for tree, entry in ((old, change.before), (new, change.after)) if entry]
        subject = sides[0].label(change.key)
        # One account must cover both ends of a move, or usage could be shifted out of it.
        if not own.intersection(*(tree.ancestors(change.key) for tree in sides)):
            return f"{subject} is not strictly below an account that you coordinate"
        if not own.intersection(*(_arenas(tree, change.key) for tree in sides)):
            return f"{subject} competes outside your account, whose shares are `parent`"
        options_before = change.before.options if change.before else {}
        if change.after and change.after.options != options_before:
            return f"only an admin may set the limits and QOS of {subject}"
        if change.usage:
            return f"only an admin may set the usage of {subject}"
    return None


def _arenas(tree: Tree, key: int) -> list[int]:
    """The account that the entry competes under, and that one's ancestors."""
    ancestors = list(tree.ancestors(key))
    while tree.entries[ancestors[0]].shares is None:
        ancestors.pop(0)
    return ancestors
