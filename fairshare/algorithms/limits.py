"""Limits, read from options that have Slurm's names and spelling."""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Final, NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU
from cluster.formats.slurm.values import parse_mib, parse_time_s


class Measure(StrEnum):
    GPU_MILLI = "GPUs"
    CPUS = "cores"
    MEMORY_MIB = "memory"
    RUNNING = "running jobs"
    SUBMITTED = "submitted jobs"
    WALL_S = "wall time"
    GPU_MILLI_S = "GPU-hours"


class Over(StrEnum):
    GROUP = "group"
    """All the jobs below the association, or in the QOS, together."""
    USER = "user"
    JOB = "job"


class Limit(NamedTuple):
    option: str
    over: Over
    measure: Measure
    most: int


_RESOURCES: Final = {"GrpTRES": Over.GROUP, "MaxTRESPerUser": Over.USER, "MaxTRESPerJob": Over.JOB}
_COUNTS: Final = {
    "GrpJobs": (Over.GROUP, Measure.RUNNING),
    "GrpSubmitJobs": (Over.GROUP, Measure.SUBMITTED),
    "MaxJobs": (Over.USER, Measure.RUNNING),
    "MaxSubmitJobs": (Over.USER, Measure.SUBMITTED),
}
_BUDGET, _WALL = "GrpTRESMins", "MaxWallDurationPerJob"
ENFORCED: Final = (*_RESOURCES, *_COUNTS, _BUDGET, _WALL)
UNSET: Final = "-1"


def limits_in(options: Mapping[str, str]) -> list[Limit]:
    """Raises ValueError for a value that cannot be read."""
    limits: list[Limit] = []
    for option in ENFORCED if options else ():
        try:
            if options.get(option, UNSET) != UNSET:
                limits += _read(option, options[option])
        except ValueError as error:
            raise ValueError(f"{option}: {error}") from None
    return limits


def not_enforced(options: Mapping[str, str]) -> set[str]:
    names = {name for name in options if name.startswith(("Grp", "Max")) and name not in ENFORCED}
    for option in options.keys() & {*_RESOURCES, _BUDGET}:
        known = {"gres/gpu"} if option == _BUDGET else {"gres/gpu", "cpu", "mem"}
        names |= {f"{option} for {name}" for name in _amounts(options[option]).keys() - known}
    return names


def _read(option: str, text: str) -> Iterator[Limit]:
    if option in _COUNTS:
        yield Limit(option, *_COUNTS[option], _whole(text))
    elif option == _WALL:
        if seconds := parse_time_s(text):
            yield Limit(option, Over.JOB, Measure.WALL_S, seconds)
    elif option == _BUDGET:
        if minutes := _amounts(text).get("gres/gpu"):
            yield Limit(option, Over.GROUP, Measure.GPU_MILLI_S, _whole(minutes) * 60 * WHOLE_GPU)
    else:
        amounts, over = _amounts(text), _RESOURCES[option]
        if "gres/gpu" in amounts:
            yield Limit(option, over, Measure.GPU_MILLI, _whole(amounts["gres/gpu"]) * WHOLE_GPU)
        if "cpu" in amounts:
            yield Limit(option, over, Measure.CPUS, _whole(amounts["cpu"]))
        if "mem" in amounts:
            yield Limit(
                option, over, Measure.MEMORY_MIB, min(2**60, int(parse_mib(amounts["mem"])))
            )


def _amounts(text: str) -> dict[str, str]:
    pairs = [item.strip().lower().partition("=") for item in text.split(",") if text != UNSET]
    if not all(name and amount for name, _, amount in pairs):
        raise ValueError(f"{text[:40]!r} is not a list such as gres/gpu=8,cpu=64,mem=256G")
    return {"gres/gpu" if name == "gpu" else name: n for name, _, n in pairs if n != UNSET}


def _whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", text.strip()):
        raise ValueError(f"{text[:40]!r} is not a whole number")
    return int(text)
