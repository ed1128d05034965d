"""The settings that a replay can vary, as people type them."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from cluster.algorithms.oversubscribe import Oversubscribe
from cluster.formats.slurm.values import parse_time_s
from scheduling.algorithms import wording
from scheduling.algorithms.placement.strategies import strategy_named
from scheduling.algorithms.snapshot import Weights

MAX_VARIANTS: Final = 5


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (
            text.isascii() and text.isdecimal() and len(text) < 12 and least <= int(text) <= most
        ):
            raise ValueError(f"{text[:40]!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def _half_life_s(text: str) -> int:
    seconds = _whole(0, 10**9)(text) if text.isdecimal() else parse_time_s(text) or 0
    if 0 < seconds < 60 or seconds > 10**9:
        raise ValueError("give 0, or from a minute to thirty years")
    return seconds


def _strategy(text: str) -> str:
    try:
        strategy_named(text)
    except LookupError as error:
        raise ValueError(str(error)) from None
    return text


def _switch(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false"):
        raise ValueError(f"{text[:40]!r} is neither yes nor no")
    return text.lower() in ("yes", "true")


# Each one's reader, and its name in a sentence.
SETTINGS: Final[dict[str, tuple[Callable[[str], Any], str]]] = {
    "strategy": (_strategy, "strategy"),
    "half_life_s": (_half_life_s, "half-life"),
    "period_s": (_whole(1, 3600), "ranking every"),
    "max_reservations": (_whole(0, 10_000), "backfill depth"),
    "backfills": (_switch, "backfill"),
    "oversubscribe": (lambda text: str(Oversubscribe.parse(text)), "oversubscribe"),
    "nodes_percent": (_whole(1, 1000), "% of the nodes"),
    **{f"{name}_weight": (_whole(0, 2**31 - 1), f"{name} weight") for name in Weights._fields},
}


def read_variant(given: Mapping[str, object]) -> dict[str, Any]:
    """Raises ValueError."""
    variant = {}
    for name, value in given.items():
        if name not in SETTINGS:
            raise ValueError(f"There is no setting {name[:40]!a}. Use: {', '.join(SETTINGS)}.")
        try:
            variant[name] = SETTINGS[name][0](str(value).strip())
        except ValueError as error:
            raise ValueError(f"{name}: {str(error).rstrip('.')}.") from None
    return variant


def adoptable(variant: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variant.items() if name != "nodes_percent"}


def in_words(variant: Mapping[str, Any]) -> str:
    def said(name: str, value: Any) -> str:
        match name:
            case "strategy":
                return value
            case "changes":
                return wording.counted(len(value), "share edit")
            case "backfills":
                return "backfill" if value else "no backfill"
            case "nodes_percent":
                return f"{value}{SETTINGS[name][1]}"
        return f"{SETTINGS[name][1]} {wording.duration(value) if name.endswith('_s') else value}"

    return ", ".join(said(*setting) for setting in variant.items()) or "as it is"
