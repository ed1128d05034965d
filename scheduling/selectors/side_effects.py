"""What a share edit would do to things outside the tree."""

from collections.abc import Iterator

from cluster.models import Partition
from fairshare.algorithms.tree import Tree
from people.models import User
from scheduling.algorithms import wording
from scheduling.models import PinRule


def side_effects(old: Tree, new: Tree) -> list[str]:
    """Return a sentence for each thing that would be left without the account that it needs."""
    removed = {name: key for name, key in old.accounts.items() if key not in new.entries}
    return [*_of_removed_accounts(removed, new), *_of_removed_users(old, new)]


def _of_removed_accounts(removed: dict[str, int], new: Tree) -> Iterator[str]:
    for rule in PinRule.objects.exclude(account=None).select_related("account") if removed else ():
        if rule.account_id in removed.values():
            yield f"Pin rule “{rule}” is for account {rule.account}, so it would pin nothing."
    gone = removed.keys() - new.accounts.keys()
    for partition in Partition.objects.exclude(allowed_accounts=[]) if gone else ():
        if names := [name for name in partition.allowed_accounts if name.lower() in gone]:
            listed = wording.first_few(names)
            yield f"Partition {partition} is open to {listed}, which would be gone."


def _of_removed_users(old: Tree, new: Tree) -> Iterator[str]:
    if leaving := old.users.keys() - new.users.keys():
        logins = User.objects.filter(is_active=True).values_list("username", flat=True)
        if names := sorted(leaving.intersection(logins)):
            yield (
                f"In no account afterwards, and so unable to submit: {wording.first_few(names)}. "
                "To correct a name, an admin renames its login under Users."
            )
