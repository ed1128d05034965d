"""The moments in a job's life that its owner can ask to be told of."""

from collections.abc import Collection
from enum import StrEnum


class Occasion(StrEnum):
    START = "start"
    END = "end"
    FAIL = "fail"
    LIMIT = "limit"


def in_order(names: Collection[str]) -> list[str]:
    """Return the named occasions once each, and always in the same order."""
    return [occasion.value for occasion in Occasion if occasion in names]
