"""Share edits on a mirror, where the tree is Slurm's."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db import transaction

from cluster.formats.text import FormatError
from cluster.models import SlurmLink
from fairshare.algorithms.changes import Change, conflicting_changes
from fairshare.algorithms.limits import limits_in
from fairshare.algorithms.tree import Entry, Tree
from fairshare.formats.sacctmgr_commands import Command, commands_for
from fairshare.models import Edit
from fairshare.selectors.standing import current_tree
from fairshare.services.tree import (
    Conflict,
    apply_changes,
    check_none_busy,
    describe_changes,
    record_changes,
    refusing_bad_trees,
    validated_tree,
)
from people.models import User
from scheduling.selectors.jobs import busy_associations
from slurm.commands import SlurmError
from slurm.selectors import slurm_of
from slurm.services.mirror.reading import reading_lock
from slurm.services.mirror.shares import read_tree


def write_back(changes: Sequence[Change], *, actor: User | None, note: str) -> Edit:
    """The edit records what Slurm has afterwards, and what did not take."""
    link = SlurmLink.current()
    if not link.writes_back:
        raise ValidationError(
            "The tree is Slurm's, and write-back is off. Download the commands from a draft, "
            "or ask an admin to turn it on."
        )
    with reading_lock():
        if theirs := _read(link):
            apply_changes(theirs, actor=None, busy=(), note="Read from Slurm.")
        old = current_tree()
        if others := conflicting_changes(old, changes):
            raise Conflict(others, old)
        check_none_busy(old, changes, busy_associations())
        wanted = validated_tree(old, changes, actor)
        with refusing_bad_trees():
            refusals = _run(link, commands_for(old, wanted, changes, link.cluster))
        if not (made := _read(link)):
            raise ValidationError(["Nothing changed in Slurm.", *refusals])
        with transaction.atomic():
            edit = record_changes(made, actor=actor, note=f"{note} Written to Slurm.".strip())
            undone = [own for own in changes if not _has_taken(own, old, wanted, current_tree())]
            edit.not_taken = [
                f"Did not take: {line}." for line in describe_changes(undone, old)
            ] + refusals
            edit.save()
        return edit


def _read(link: SlurmLink) -> list[Change]:
    try:
        return read_tree(link, [])
    except (SlurmError, FormatError) as error:
        raise ValidationError(f"Slurm's tree cannot be read. {error}") from None


def _run(link: SlurmLink, commands: Sequence[Command]) -> list[str]:
    """It stops at the first refusal, since a deletion may count on an addition before it."""
    for done, command in enumerate(commands):
        try:
            slurm_of(link).run(*command)
        except SlurmError as error:
            return [f"{error} That was command {done + 1} of {len(commands)}."]
    return []


def _has_taken(change: Change, old: Tree, wanted: Tree, now: Tree) -> bool:
    if (
        change.before
        and not (change.after and _find(wanted, old, change.key))
        and _find(now, old, change.key)
    ):
        return False
    if not change.after:
        return True
    found = _find(now, wanted, change.key)
    return found is not None and _gist(found, now) == _gist(change.after, wanted)


def _find(tree: Tree, source: Tree, key: int) -> Entry | None:
    """The entry of `tree` that Slurm would take for this one of `source`."""
    entry, account = source.entries[key], tree.accounts.get(source.account_of(key).lower())
    if not entry.is_user or account is None:
        return tree.entries.get(account or 0)
    below = (tree.entries[child] for child in tree.children.get(account, ()))
    same = (True, entry.name.lower(), entry.partition)
    return next(
        (own for own in below if (own.is_user, own.name.lower(), own.partition) == same), None
    )


def _gist(entry: Entry, tree: Tree) -> object:
    """What must agree, however Slurm has respelled it."""
    above = tree.entries[entry.parent].name.lower() if entry.parent else ""
    return above, entry.shares, set(limits_in(entry.options)), entry.coordinators
