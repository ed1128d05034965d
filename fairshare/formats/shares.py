"""The reader of a share tree in whichever form the file has."""

from fractions import Fraction

from cluster.formats.records import Record
from cluster.formats.text import Source
from fairshare.algorithms.listing import ListedAssociation
from fairshare.algorithms.tree import parse_shares
from fairshare.formats.dump import is_dump, read_dump
from fairshare.formats.sacctmgr import read_associations_json
from fairshare.formats.shares_csv import read_shares_csv
from fairshare.formats.sshare import is_sshare, read_sshare


def read_shares(source: Source) -> list[ListedAssociation]:
    """Read the associations from JSON, a `sacctmgr` dump, `sshare` output or CSV."""
    if source.is_json:
        if '"shares_raw"' in source.text:
            return read_associations_json(source)
        return [_from_json(record) for record in Record.parse(source).records("associations")]
    if is_dump(source):
        return read_dump(source)
    if is_sshare(source):
        return read_sshare(source)
    return read_shares_csv(source)


def _from_json(record: Record) -> ListedAssociation:
    user, parent, partition = (
        record.text(name) if record.has(name) else "" for name in ("user", "parent", "partition")
    )
    item = ListedAssociation(
        line=0,
        account=record.text("account"),
        user=user,
        parent="" if user else parent,
        partition=partition,
    )
    try:
        item.fields["shares"] = parse_shares(str(record.fields.get("shares", 1)))
    except ValueError as error:
        raise record.source.error(None, f"{item}: {error}") from None
    if record.has("usage"):
        item.usage = Fraction(record.number("usage", most=1e30))
    return item
