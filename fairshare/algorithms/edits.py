"""The editor's three verbs, each turned into changes."""

from collections.abc import Mapping
from typing import Any

from fairshare.algorithms.changes import Change
from fairshare.algorithms.defaults import associations_of, keeping_defaults, marking_default
from fairshare.algorithms.tree import Entry, Tree, TreeError


def add(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    """Return the changes that add an entry. The fields name a `user`, or else an `account`."""
    user = fields.get("user")
    blank = Entry(tree.root, "", bool(user), is_default=bool(user) and user not in tree.users)
    return _with_one_default(tree, Change(key, None, _edited(tree, key, blank, fields)), fields)


def update(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    """Return the changes that set these fields of an entry."""
    before = entry = _existing_entry(tree, key)
    if fields.get("user") in tree.users.keys() - {before.name}:
        # Whoever it is handed to has a default already.
        entry = before._replace(is_default=False)
    return _with_one_default(tree, Change(key, before, _edited(tree, key, entry, fields)), fields)


def _with_one_default(tree: Tree, change: Change, fields: Mapping[str, Any]) -> list[Change]:
    """Return the change, last among those that leave its user with one default account."""
    edited = change.entry
    if edited.is_user and fields.get("is_default"):
        held = associations_of(tree, edited.name) | {change.key: edited}
        marks = marking_default(held, edited.parent)
    else:
        marks = keeping_defaults(tree, [change])
    for mark in marks:
        if mark.key == change.key:
            change = change._replace(after=mark.after)
    return [*(mark for mark in marks if mark.key != change.key), change]


def remove(tree: Tree, key: int) -> list[Change]:
    """Return the changes that remove an entry and everything below it."""
    _existing_entry(tree, key)
    return [Change(descendant, tree.entries[descendant], None) for descendant in tree.subtree(key)]


def _existing_entry(tree: Tree, key: int) -> Entry:
    if key not in tree.entries:
        raise TreeError(key, f"there is no association {key}")
    return tree.entries[key]


def _edited(tree: Tree, key: int, entry: Entry, fields: Mapping[str, Any]) -> Entry:
    """Return the entry with the fields set.

    As in Slurm, a user's `account` is its parent, and an account's is its name.
    """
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
    parent_key = tree.accounts[parent.lower()] if parent else entry.parent
    return entry._replace(name=name, parent=parent_key, **fields)
