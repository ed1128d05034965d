"""Which addresses a webhook may have.

They are read by the parser of the library that connects, so that the two cannot disagree.
"""

import re
from collections.abc import Collection
from typing import Final, NamedTuple

from urllib3.util import Url, parse_url

USUAL_PORTS: Final = {"http": 80, "https": 443}

_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")


class Host(NamedTuple):
    """A host that the admin has allowed. With no port, any will do."""

    name: str
    port: int | None = None

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}:{self.port}"


def parse_hosts(text: str) -> list[Host]:
    """Parse HOST[:PORT]s that are separated by commas. Raises ValueError with a bad one."""
    hosts = []
    for entry in filter(None, map(str.strip, text.lower().split(","))):
        if not (match := _HOST.fullmatch(entry)) or not 0 < int(match[2] or 1) < 2**16:
            raise ValueError(entry)
        hosts.append(Host(match[1], int(match[2]) if match[2] else None))
    return hosts


def why_refused(address: str, allowed: Collection[Host]) -> str | None:
    """Return why a webhook may not have this address, without repeating any of it."""
    if not allowed:
        return "This site allows no webhooks. An admin can set SHAREWOOD_WEBHOOK_HOSTS."
    url = _parsed(address)
    if url.scheme not in USUAL_PORTS or not url.host:
        return "A webhook's address is like https://HOST/PATH, with no spaces."
    if url.auth is not None:
        return "A webhook's address cannot hold a name or a password before its host."
    port = USUAL_PORTS[url.scheme] if url.port is None else url.port
    if Host(url.host) not in allowed and Host(url.host, port) not in allowed:
        hosts = ", ".join(map(str, allowed))
        return f"Webhooks may go only to {hosts}. An admin can add to SHAREWOOD_WEBHOOK_HOSTS."
    return None


def _parsed(address: str) -> Url:
    """Parse an address. One that is malformed, or that others might read differently, is empty."""
    try:
        return parse_url(address) if re.fullmatch(r"[!-\[\]-~]+", address) else Url()
    except ValueError:
        return Url()
