"""Slurm's three ways of listing things, each as one mapping for each record."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from cluster.formats.text import Source

T = TypeVar("T")
Record = dict[str, Any]

_NEXT_PAIR = re.compile(r" +(?=[A-Z][\w/:]*=)")


def readable(source: Source, records: Iterable[Record], read: Callable[[Record], T]) -> list[T]:
    """One that cannot be read is reported, and does not stop the rest."""
    found = []
    for number, record in enumerate(records, start=1):
        try:
            found.append(read(record))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            source.warn(f"record {number} cannot be read: {cause}")
    return found


def json_records(source: Source, name: str) -> list[Record]:
    try:
        reply = json.loads(source.text, strict=False, object_hook=_plain_number)
    except (ValueError, RecursionError):
        raise source.error(None, "the JSON is damaged, or cut off") from None
    if not isinstance(reply, dict) or not isinstance(reply.get(name), list):
        raise source.error(None, f"lists no {name}")
    # With its controller down, Slurm gives an empty list and exits with 0.
    if errors := reply.get("errors"):
        raise source.error(None, f"Slurm reports {str(errors)[:300]}")
    return reply[name]


def _plain_number(value: Record) -> Any:
    """From 23.02, a number that may be unset or infinite is an object."""
    if value.keys() == {"set", "infinite", "number"}:
        return value["number"] if value["set"] and not value["infinite"] else None
    return value


def pair_records(source: Source, first: str) -> Iterator[Record]:
    """Of `scontrol show`. Keys are in lower case, and a reason may look like further pairs."""
    for text in re.split(rf"^(?={first}=)", source.text, flags=re.MULTILINE)[1:]:
        text, _, reason = " ".join(text.split()).partition(" Reason=")
        pairs = (pair.partition("=") for pair in reversed(_NEXT_PAIR.split(text)))
        record = {key.lower(): value for key, _, value in pairs if value not in ("(null)", "N/A")}
        yield record | {"reason": re.sub(r" \[\S+@\S+\].*", "", reason)}


def column_records(source: Source, free: str = "", separator: str = "|") -> Iterator[Record]:
    """Of `--parsable2`, with its header. Only the `free` column, or the last, holds any text."""
    header, *lines = source.text.strip("\n").split("\n")
    names = header.lower().split(separator)
    at = names.index(free) if free in names else len(names) - 1
    whole, texts = len(names) - 1, list[str]()
    for line in lines:
        is_short = bool(texts) and texts[-1].count(separator) < whole
        if texts and (is_short or (at == whole and line.count(separator) < whole)):
            texts[-1] += f"\n{line}"
        elif line:
            texts.append(line)
    for text in texts:
        *before, rest = text.split(separator, at)
        yield dict(zip(names, [*before, *rest.rsplit(separator, whole - at)], strict=False))
