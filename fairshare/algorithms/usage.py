"""The usage that running jobs accrue, and its decay."""

import math
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU, Floats

DEFAULT_HALF_LIFE_S: Final = 7 * 86400
DEFAULT_PERIOD_S: Final = 10


class Billing(NamedTuple):
    """The weights that turn resources into usage, as Slurm's TRESBillingWeights do."""

    per_gpu: float = 0
    per_core: float = 0
    per_gib: float = 0

    def rate(self, cpus: int, memory_mib: int, gpu_milli: int) -> float:
        """Return the usage that these resources accrue per second."""
        return (
            self.per_gpu * gpu_milli / WHOLE_GPU
            + self.per_core * cpus
            + self.per_gib * memory_mib / 1024
        )


def decay(elapsed_s: float, half_life_s: float) -> float:
    """Return the fraction of usage that remains. A half-life of 0 means no decay."""
    return 0.5 ** (elapsed_s / half_life_s) if half_life_s else 1.0


def accrued(rate: Floats, since: Floats, until: Floats, now: float, half_life_s: float) -> Floats:
    """Return what running from `since` to `until` is still worth at `now`.

    It is the integral of the decay, so the total does not depend on where the interval is cut.
    """
    if not half_life_s:
        return rate * (until - since)
    mean_life_s = half_life_s / math.log(2)
    decayed_duration_s = -mean_life_s * np.expm1((since - until) / mean_life_s)
    return rate * decayed_duration_s * np.exp((until - now) / mean_life_s)
