"""The editor's three verbs, each turned into changes."""

from collections.abc import Mapping
from typing import Any

from fairshare.algorithms.changes import Change
from fairshare.algorithms.tree import Entry, Tree, TreeError


def add(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    """The fields name a `user`, or else an `account`."""
    blank = Entry(tree.root, "", is_user=bool(fields.get("user")))
    return _with_one_default(tree, Change(key, None, _edited(tree, key, blank, fields)))


def update(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    before = _existing(tree, key)
    return _with_one_default(tree, Change(key, before, _edited(tree, key, before, fields)))


def _with_one_default(tree: Tree, change: Change) -> list[Change]:
    own = change.entry
    others = tree.users.get(own.name, ()) if own.is_user and own.is_default else ()
    return [
        Change(key, entry, entry._replace(is_default=False))
        for key in others
        if key != change.key
        and (entry := tree.entries[key]).is_default
        and entry.parent != own.parent
    ] + [change]


def remove(tree: Tree, key: int) -> list[Change]:
    """An account takes everything below it along."""
    _existing(tree, key)
    return [Change(below, tree.entries[below], None) for below in tree.subtree(key)]


def _existing(tree: Tree, key: int) -> Entry:
    if key not in tree.entries:
        raise TreeError(key, f"there is no association {key}")
    return tree.entries[key]


def _edited(tree: Tree, key: int, entry: Entry, fields: Mapping[str, Any]) -> Entry:
    """As in Slurm, a user's `account` is its parent, and an account's is its name."""
    fields = dict(fields)
    user, account = fields.pop("user", None), fields.pop("account", None)
    if user and not entry.is_user:
        raise TreeError(key, f"account {entry.name} cannot become a user")
    name = (user if entry.is_user else account) or entry.name
    parent = fields.pop("parent", None) or (account if entry.is_user else None)
    if parent and parent.lower() not in tree.accounts:
        raise TreeError(key, f"{name} would be under {parent}, which does not exist")
    if "coordinators" in fields:
        fields["coordinators"] = tuple(sorted(set(fields["coordinators"])))
    under = tree.accounts[parent.lower()] if parent else entry.parent
    return entry._replace(name=name, parent=under, **fields)
