"""Credit for finished work, and its totals by class."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.host_classes import ClassType

DAY_S: Final = 86400
HALF_LIFE_S: Final = 7 * DAY_S
CREDIT_PER_FLOP: Final = 200 / (1e9 * DAY_S)
SLOWEST_FLOPS: Final = 1e7
FASTEST_FLOPS: Final = 1e18

Credit = Mapping[ClassType, Mapping[int, float]]
"""Credit per day, by class type and class number."""


class Host(NamedTuple):
    """A node as the census sees it: its classes, its speed and its average credit per day."""

    classes: Mapping[ClassType, int]
    flops: float | None
    average: float


class Speeds(NamedTuple):
    """The mean and standard deviation of the hosts' speeds, in FLOPS."""

    mean: float = 3e9
    deviation: float = 1e9


def updated_average(
    average: float, updated_at: float | None, now: float, work: float = 0, began_at: float = 0
) -> float:
    """Return the average credit per day after some more work. With none, it only decays."""
    if not updated_at:
        return work * DAY_S / max(1, now - began_at) if work else average
    elapsed_s = max(0, now - updated_at)
    decay = 2 ** (-elapsed_s / HALF_LIFE_S)
    if 1 - decay > 1e-6:
        return average * decay + (1 - decay) * work * DAY_S / elapsed_s
    return average * decay + work * DAY_S * math.log(2) / HALF_LIFE_S


def census(hosts: Iterable[Host], fastest_flops: float = FASTEST_FLOPS) -> tuple[Credit, Speeds]:
    """Total the active hosts' credit by class, and summarize their plausible speeds."""
    credit: dict[ClassType, dict[int, float]] = {kind: defaultdict(float) for kind in ClassType}
    speeds = []
    for classes, flops, average in hosts:
        if average > 1:
            for kind, number in classes.items():
                credit[kind][number] += average
            if flops and SLOWEST_FLOPS < flops < fastest_flops:
                speeds.append(flops)
    if not speeds:
        return credit, Speeds()
    # Measured from one of them, equal speeds have a deviation of exactly 0.
    offsets = np.array(speeds) - speeds[0]
    return credit, Speeds(speeds[0] + float(offsets.mean()), float(offsets.std()))
