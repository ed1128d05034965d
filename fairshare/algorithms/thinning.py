"""Thinning that keeps a history bounded: the older the samples, the further apart."""

import math
from collections.abc import Sequence
from typing import Final

SAMPLES_PER_DOUBLING: Final = 6


def samples_to_drop(times: Sequence[float], now: float) -> list[int]:
    """Return the positions of the samples to drop, given their times in ascending order.

    Time is cut into cells whose width doubles as their age does, and each cell keeps its first
    sample. Wide cells are unions of narrow ones, so no sample that is needed later is dropped.
    """
    dropped = []
    for position in range(1, len(times) - 1):
        age_s = max(1.0, now - times[position])
        width_s = 2.0 ** math.floor(math.log2(age_s / SAMPLES_PER_DOUBLING))
        if times[position] // width_s == times[position - 1] // width_s:
            dropped.append(position)
    return dropped
