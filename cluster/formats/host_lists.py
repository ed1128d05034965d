"""Slurm's host lists, such as node[01-04,09]. A bad one raises ValueError."""

import math
import re
from typing import Final

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_HOSTS: Final = 20_000

_HOSTS = re.compile(r"(?:[\w.-]|\[[0-9]{1,18}(?:[-,][0-9]{1,18})*\])+", re.ASCII)


def expand_hosts(text: str) -> list[str]:
    """Return the names in a host list, in the order written."""
    patterns = [part for part in re.split(r"[,\s](?![^\[]*\])", text) if part]
    for pattern in patterns:
        if not _HOSTS.fullmatch(pattern):
            raise ValueError(f"{pattern[:60]!r} is not a host list")
    # ClusterShell would try to expand any range, however large.
    if sum(map(_host_count, patterns)) > MAX_HOSTS:
        raise ValueError(f"the host list {text[:60]!r} is longer than the limit of {MAX_HOSTS}")
    try:
        return [
            host for pattern in patterns for host in NodeSet(pattern, resolver=RESOLVER_NOGROUP)
        ]
    except NodeSetException as error:
        raise ValueError(f"{text[:60]!r} is not a host list: {error}") from None


def _host_count(pattern: str) -> int:
    def width(numbers: str) -> int:
        first, *_, last = [int(number) for number in numbers.split("-")] * 2
        return abs(last - first) + 1

    brackets = re.findall(r"\[(.*?)\]", pattern)
    return math.prod(sum(map(width, ranges.split(","))) for ranges in brackets)
