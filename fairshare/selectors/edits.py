"""Reads of the edits that have been applied."""

from fairshare.algorithms.changes import applied, reverted
from fairshare.algorithms.tree import TreeError
from fairshare.models import Edit
from fairshare.selectors.drafts import describe_changes
from fairshare.selectors.standing import (
    current_standing,
    current_tree,
    may_edit_shares,
    why_unauthorized,
)
from people.models import User


def all_lines(edit: Edit) -> list[str]:
    """Return a line for each change. Those beyond the stored ones name accounts as they are now."""
    if edit.size <= len(edit.lines):
        return edit.lines
    return edit.lines + describe_changes(edit.changes, current_tree(), None)[len(edit.lines) :]


def may_revert(user: User, edit: Edit) -> bool:
    """Return whether undoing the edit is within the user's rights, as the tree now stands."""
    if user.is_admin or not may_edit_shares(user):
        return user.is_admin
    standing = current_standing()
    undoing, _ = reverted(standing.tree, edit.changes, standing.usage_of)
    try:
        after = applied(standing.tree, undoing)
    except TreeError:
        return False
    return bool(undoing) and not why_unauthorized(user, standing.tree, after, undoing)
