"""Settling what a request leaves open: who pays for the job, its QOS and its time limit."""

from collections.abc import Sequence
from typing import NamedTuple

from fairshare.algorithms.defaults import paying_association
from fairshare.algorithms.limits import Measure
from fairshare.algorithms.qos import NORMAL, allowed_qos, default_qos
from fairshare.algorithms.tree import Tree
from scheduling.algorithms import wording
from scheduling.algorithms.limits import AppliedLimit, SiteLimits
from scheduling.algorithms.policy import PartitionRules


class Terms(NamedTuple):
    association: int
    qos: int | None
    limit_s: int | None


class Refusal(ValueError):
    """A request names something that its user may not have."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def settle_terms(
    limits: SiteLimits,
    partition: PartitionRules,
    *,
    user: str,
    account: str | None,
    qos: str | None,
    limit_s: int | None,
) -> Terms:
    """Check what was asked for, and give the rest their defaults. Raises Refusal."""
    association = _association(limits.tree, user, account, partition.name)
    qos_id = _qos(limits, association, qos)
    return Terms(association, qos_id, _limit_s(limit_s, partition, limits.of(association, qos_id)))


def keeps_association(tree: Tree, association: int, partition: str) -> bool:
    """Say whether a job would still be paid for by this association in that partition."""
    if not (entry := tree.entries.get(association)):
        return True
    try:
        return association == _association(
            tree, entry.name, tree.account_of(association), partition
        )
    except Refusal:
        return False


def _association(tree: Tree, user: str, account: str | None, partition: str) -> int:
    """Return the association that pays, of the user's in the named account or else of all."""
    if not (keys := tree.users.get(user, [])):
        raise Refusal("account", f"{user} is in no account. An admin can add them.")
    named = [key for key in keys if not account or tree.account_of(key).lower() == account.lower()]
    if not named:
        known = ", ".join(sorted(set(map(tree.account_of, keys))))
        message = f"{user} is not in an account {account}. Their accounts are: {known}."
        raise Refusal("account", message)
    if (paying := paying_association(tree, named, partition)) is None:
        raise Refusal("account", f"{user} has no association for {partition}.")
    return paying


def _qos(limits: SiteLimits, association: int, name: str | None) -> int | None:
    tree, ids = limits.tree, {rules.name: key for key, rules in limits.qos.items()}
    if name is None:
        return ids.get(default_qos(tree, association) or "")
    if name not in (allowed := allowed_qos(tree, association) & {NORMAL, *ids}):
        known = ", ".join(sorted(allowed)) or "none"
        message = f"QOS {name} is not open to {tree.label(association)}, which has: {known}."
        raise Refusal("qos", message)
    return ids.get(name)


def _limit_s(
    asked_s: int | None, partition: PartitionRules, limits: Sequence[AppliedLimit]
) -> int | None:
    """Without a limit, a job gets the least of the partition's default, its longest and MaxWall."""
    longest_s = partition.max_time_s
    if asked_s and longest_s and asked_s > longest_s:
        longest = f"{wording.duration(longest_s)} ({longest_s} s)"
        raise Refusal("time_limit_s", f"Partition {partition.name} allows at most {longest}.")
    walls = [applied.limit.most for applied in limits if applied.limit.measure is Measure.WALL_S]
    return asked_s or min(filter(None, [partition.default_time_s, longest_s, *walls]), default=None)
