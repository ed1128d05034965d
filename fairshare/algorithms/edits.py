"""The editor's three verbs, each turned into changes."""

from collections.abc import Mapping
from typing import Any

from fairshare.algorithms.changes import Change
from fairshare.algorithms.tree import Entry, Tree, TreeError


def add(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    """Return the changes that add an entry. The fields name a `user`, or else an `account`."""
    blank = Entry(tree.root, "", is_user=bool(fields.get("user")))
    return _with_one_default(tree, Change(key, None, _edited(tree, key, blank, fields)))


def update(tree: Tree, key: int, fields: Mapping[str, Any]) -> list[Change]:
    """Return the changes that set these fields of an entry."""
    before = _existing_entry(tree, key)
    return _with_one_default(tree, Change(key, before, _edited(tree, key, before, fields)))


def _with_one_default(tree: Tree, change: Change) -> list[Change]:
    """Return the change, after any that clear its user's default in other accounts."""
    edited = change.entry
    user_keys = tree.users.get(edited.name, ()) if edited.is_user and edited.is_default else ()
    return [
        Change(key, entry, entry._replace(is_default=False))
        for key in user_keys
        if key != change.key
        and (entry := tree.entries[key]).is_default
        and entry.parent != edited.parent
    ] + [change]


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
