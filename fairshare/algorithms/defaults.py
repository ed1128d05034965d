"""A user's default account, and so who pays for a job that names none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from fairshare.algorithms.changes import Change
from fairshare.algorithms.tree import Entry, Tree


def default_association(tree: Tree, user: str) -> int:
    """Return the user's association that is marked as the default, or else their first."""
    return max(_oldest_first(tree.users[user]), key=lambda key: tree.entries[key].is_default)


def paying_association(tree: Tree, keys: Iterable[int], partition: str) -> int | None:
    """Choose among a user's associations: the default first, then one for this partition."""
    return max(
        (key for key in _oldest_first(keys) if tree.entries[key].partition in ("", partition)),
        key=lambda key: (tree.entries[key].is_default, tree.entries[key].partition),
        default=None,
    )


def marking_default(held: Mapping[int, Entry], account: int | None) -> list[Change]:
    """Return the changes that mark exactly those of a user's associations in this account."""
    return [
        Change(key, entry, entry._replace(is_default=not entry.is_default))
        for key, entry in held.items()
        if entry.is_default != (entry.parent == account)
    ]


def keeping_defaults(tree: Tree, changes: Iterable[Change]) -> list[Change]:
    """Return the further changes that keep the defaults of users whom these put in an account."""
    arrivals: dict[str, dict[int, Entry]] = defaultdict(dict)
    for change in changes:
        if change.entry.is_user and change.is_arrival:
            arrivals[change.entry.name][change.key] = change.entry
    further = []
    for user, arrived in arrivals.items():
        earlier = associations_of(tree, user)
        held = earlier | arrived
        marked = [key for key in held if held[key].is_default]
        if settled := [key for key in marked if key not in arrived]:
            further += marking_default(arrived, held[settled[0]].parent)
        elif not marked and _account_count(earlier) <= 1 < _account_count(held):
            # An only account needs no mark. Without one now, the new one might take their jobs.
            further += marking_default(held, next(iter(held.values())).parent)
    return further


def associations_of(tree: Tree, user: str) -> dict[int, Entry]:
    return {key: tree.entries[key] for key in tree.users.get(user, ())}


def _account_count(held: Mapping[int, Entry]) -> int:
    return len({entry.parent for entry in held.values()})


def _oldest_first(keys: Iterable[int]) -> list[int]:
    """Return the keys in the order that they have, or will have once they are stored."""
    return sorted(keys, key=lambda key: (key < 0, abs(key)))
