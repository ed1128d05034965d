"""Slurm's share tree, with its usage and QOS."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction

from cluster.formats.slurm.records import column_records
from cluster.formats.text import Source
from cluster.models import SlurmLink
from fairshare.algorithms.changes import Change
from fairshare.algorithms.listing import (
    ListedAssociation,
    ListingError,
    changes_to_merge,
    changes_to_replace,
    keys_for,
)
from fairshare.formats import sacctmgr
from fairshare.formats.sshare import read_sshare
from fairshare.models import TREE, USAGE, Association, Qos
from fairshare.selectors.standing import current_tree
from fairshare.services.usage import decay_until, set_slurm_factors, set_usage
from live.revisions import bump
from slurm.selectors import slurm_of


def read_tree(link: SlurmLink, warnings: list[str]) -> list[Change]:
    """What would bring the stored tree in line with Slurm's."""
    here = ("where", f"cluster={link.cluster}", "woplimits")
    listed = _listing(link, "association", sacctmgr.ASSOCIATION_COLUMNS, *here)
    accounts = _listing(link, "account", sacctmgr.ACCOUNT_COLUMNS, "withcoord")
    users = _listing(link, "user", sacctmgr.USER_COLUMNS, "where", f"cluster={link.cluster}")
    listing, tree = sacctmgr.read_associations(listed, accounts, users), current_tree()
    warnings += listed.warnings
    if not listing:
        raise listed.error(None, "lists no association, not even root")
    try:
        # What could not be read is not taken to be gone.
        if link.is_mirror and not listed.warnings:
            return changes_to_replace(tree, listing)
        return changes_to_merge(tree, listing, lambda key: 0)
    except ListingError as error:
        raise listed.error(None, str(error)) from None


def read_qos(link: SlurmLink, warnings: list[str], *, as_json: bool) -> None:
    source = (
        slurm_of(link).read("sacctmgr", "--json", "show", "qos")
        if as_json
        else _listing(link, "qos", sacctmgr.QOS_COLUMNS)
    )
    found = sacctmgr.read_qos(source)
    warnings += source.warnings
    with transaction.atomic():
        stored = Qos.objects.in_bulk(field_name="name")
        for name, fields in found:
            if name not in stored or any(
                getattr(stored[name], key) != own for key, own in fields.items()
            ):
                Qos.objects.update_or_create(name=name, defaults=fields)
                bump(TREE)


def read_usage(link: SlurmLink, now: datetime) -> None:
    columns = "Account,User,Partition,RawShares,RawUsage,FairShare"
    source = slurm_of(link).read("sshare", "-amP", f"--format={columns}")
    listing = read_sshare(source)
    factors = [record["fairshare"] for record in column_records(source)]
    with transaction.atomic():
        keys = _keys(source, listing)
        decay_until(now)
        # Slurm's figure for an account includes what its removed users had used.
        Association.objects.filter(usage__gt=0).update(usage=0)
        set_usage(
            {key: float(own.usage) for key, own in zip(keys, listing, strict=True) if own.usage}
        )
        if link.is_mirror:
            rows = zip(keys, listing, factors, strict=True)
            set_slurm_factors(
                {key: float(factor) for key, own, factor in rows if own.user and factor}
            )
        bump(USAGE)


def _keys(source: Source, listing: Sequence[ListedAssociation]) -> list[int]:
    try:
        return keys_for(current_tree(), listing)
    except ListingError as error:
        raise source.error(error.line, str(error)) from None


def _listing(link: SlurmLink, kind: str, columns: Sequence[str], *more: str) -> Source:
    reply = slurm_of(link).read(
        "sacctmgr", "-nP", "show", kind, f"format={','.join(columns)}", *more
    )
    return Source(f"sacctmgr show {kind}", f"{'|'.join(columns)}\n{reply.text}")
