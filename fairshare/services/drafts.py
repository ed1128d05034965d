"""Edits that are collected, and not yet part of the tree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.db import transaction

from cluster.formats.text import Source
from fairshare.algorithms import edits
from fairshare.algorithms.changes import Change, applied, combined, without_entry
from fairshare.algorithms.tree import Tree
from fairshare.models import Draft
from fairshare.selectors.standing import current_standing, current_tree, slurm_commands
from fairshare.services.tree import (
    changes_in_file,
    check_is_editor,
    refusing_bad_trees,
    validated_tree,
)
from people.models import User


def open_draft(*, owner: User) -> Draft:
    check_is_editor(owner)
    return Draft.objects.create(owner=owner)


def add_entry(draft: Draft, fields: Mapping[str, Any]) -> None:
    _extend_draft(draft, lambda tree: edits.add(tree, min(0, int(tree.keys.min())) - 1, fields))


def update_entry(draft: Draft, key: int, fields: Mapping[str, Any]) -> None:
    _extend_draft(draft, lambda tree: edits.update(tree, key, fields))


def remove_entry(draft: Draft, key: int) -> None:
    _extend_draft(draft, lambda tree: edits.remove(tree, key))


def add_file(draft: Draft, source: Source) -> None:
    """Add to the draft the changes that importing the file would make."""
    _extend_draft(draft, lambda _: changes_in_file(source, current_standing().after(draft.changes)))


@transaction.atomic
def undo_entry(draft: Draft, key: int) -> None:
    """Drop the draft's change to one entry. It is not checked, so it can mend a broken draft."""
    draft.refresh_from_db()
    draft.changes = without_entry(draft.changes, key)
    draft.save()


@transaction.atomic
def keep_entry(draft: Draft, key: int) -> None:
    """Settle a conflict by redoing the draft's change on top of the other person's."""
    draft.refresh_from_db()
    stored = current_tree().entries.get(key)

    def rebased(change: Change) -> Change:
        after = change.after
        if stored and after and change.before:
            after = stored._replace(**{name: getattr(after, name) for name in change.fields})
        return change._replace(before=stored, after=after)

    draft.changes = combined([], (rebased(c) if c.key == key else c for c in draft.changes))
    draft.save()


@transaction.atomic
def _extend_draft(draft: Draft, make_changes: Callable[[Tree], Sequence[Change]]) -> None:
    """Add changes to the draft, if the tree stays sound and its owner and Slurm may make them."""
    draft.refresh_from_db()
    tree, changes = current_tree(), draft.changes
    with refusing_bad_trees():
        changes = combined(changes, make_changes(applied(tree, changes) if changes else tree))
        validated_tree(tree, changes, draft.owner)
        slurm_commands(changes)
    draft.changes = changes
    draft.save()
