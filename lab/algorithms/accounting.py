"""What one run adds to the reports, month by month."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, tzinfo
from functools import lru_cache
from operator import add
from typing import Final, NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU

# In every time zone, a month begins on a quarter hour.
QUARTER_HOUR_S: Final = 900


class Amounts(NamedTuple):
    """The usage figures that the reports add up."""

    gpu_s: float = 0
    core_s: float = 0
    idle_gpu_s: float = 0
    wait_s: float = 0
    jobs: int = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(add, self, other))


class RunInterval(NamedTuple):
    """The time for which a run held resources, and what it held."""

    began: float
    ended: float
    active_s: float
    cpus: int
    gpu_milli_by_model: Mapping[str, int]
    idle_gpu_s: float
    wait_s: float | None
    """How long the job waited to start. None unless this is its first run."""


def by_month_and_model(run: RunInterval, zone: tzinfo) -> Iterator[tuple[date, str, Amounts]]:
    """Split a run's usage by month and GPU model.

    A suspended run keeps its GPUs, but not its cores. Its pauses are spread evenly.
    """
    held_s, total_milli = max(0, run.ended - run.began), sum(run.gpu_milli_by_model.values())
    core_s, wait_s = run.cpus * max(0, run.active_s), run.wait_s
    parts = {
        model: milli / total_milli for model, milli in run.gpu_milli_by_model.items() if milli
    } or {"": 1}
    for month, seconds in _seconds_by_month(run.began, run.began + held_s, zone):
        for model, part in parts.items():
            share = part * seconds / (held_s or 1)
            gpu_s = part * seconds * total_milli / WHOLE_GPU
            wait_and_jobs = (0, 0) if wait_s is None else (max(0, wait_s), 1)
            yield (
                month,
                model,
                Amounts(gpu_s, share * core_s, share * run.idle_gpu_s, *wait_and_jobs),
            )
            wait_s = None


def _seconds_by_month(began: float, ended: float, zone: tzinfo) -> Iterator[tuple[date, float]]:
    while True:
        month, month_end = _month_at(began // QUARTER_HOUR_S * QUARTER_HOUR_S, zone)
        yield month, min(ended, month_end) - began
        if ended <= month_end:
            return
        began = month_end


@lru_cache(maxsize=4096)
def _month_at(at: float, zone: tzinfo) -> tuple[date, float]:
    """Return the first day of the month that holds `at`, and the moment at which it ends."""
    day = datetime.fromtimestamp(at, zone).date()
    following = datetime(day.year + day.month // 12, day.month % 12 + 1, 1, tzinfo=zone)
    return day.replace(day=1), following.timestamp()
