"""Jobs to replay, and an account of the rows that could not be used."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import Shape


class TraceJob(NamedTuple):
    name: str
    user: str
    account: str
    submit_s: float
    duration_s: float
    shape: Shape
    limit_s: int | None = None
    may_split: bool = False
    """Into more tasks, if no node is large enough for one of its own."""
    partition: str = ""
    qos: str = ""
    nice: int = 0
    use: int = CoreUse.SOLE


@dataclass
class Workload:
    jobs: list[TraceJob] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many were left out, by cause."""

    def faster(self, speed: float) -> "Workload":
        """Arrivals come that many times as fast, counted from the first."""
        first = min((job.submit_s for job in self.jobs), default=0)
        jobs = [job._replace(submit_s=(job.submit_s - first) / speed) for job in self.jobs]
        return Workload(sorted(jobs, key=lambda job: job.submit_s), self.skipped.copy())
