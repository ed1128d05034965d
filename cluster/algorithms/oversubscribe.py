"""Slurm's OverSubscribe: whether a partition's jobs share cores, and how many at a time."""

import re
from enum import IntEnum
from typing import Final, NamedTuple

DEFAULT_ROWS: Final = 4
MAX_ROWS: Final = 64


class CoreUse(IntEnum):
    """A job's use of cores: it has its own, shares them, or takes whole nodes."""

    OWN_CORES = 0
    SHARING = 1
    WHOLE_NODES = 2


class Oversubscribe(NamedTuple):
    """A partition's OverSubscribe setting. `rows` is how many jobs may share a core."""

    kind: str = "NO"
    rows: int = 1

    @classmethod
    def parse(cls, text: str) -> "Oversubscribe":
        match = re.fullmatch(r"(NO|EXCLUSIVE)|(YES|FORCE)(?::([0-9]{1,4}))?", text.strip().upper())
        if match and match[1]:
            return cls(match[1])
        if match and 1 + (match[2] == "YES") <= (rows := int(match[3] or DEFAULT_ROWS)) <= MAX_ROWS:
            return cls(match[2], rows)
        raise ValueError(
            f"OverSubscribe is NO, EXCLUSIVE, YES:2 to YES:{MAX_ROWS}, or FORCE:1 to "
            f"FORCE:{MAX_ROWS}, not {text[:40]!r}"
        )

    def __str__(self) -> str:
        return f"{self.kind}:{self.rows}" if self.kind in ("YES", "FORCE") else self.kind

    def row_count(self, *, qos_preempts: bool) -> int:
        """Count the rows. The extra one is for a job that suspends others of its partition."""
        return self.rows + (qos_preempts and self.kind != "EXCLUSIVE")

    def use_for(self, asked: int) -> CoreUse:
        """Return how a job uses cores here, given the use that it asked for."""
        if self.kind == "FORCE" or (self.kind == "YES" and asked == CoreUse.SHARING):
            return CoreUse.SHARING
        is_whole = self.kind == "EXCLUSIVE" or asked == CoreUse.WHOLE_NODES
        return CoreUse.WHOLE_NODES if is_whole else CoreUse.OWN_CORES
