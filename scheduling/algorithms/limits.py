"""The limits that apply to a job, and what the jobs under each have used or been promised."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU
from fairshare.algorithms.limits import Limit, LimitScope, Measure, limits_in
from fairshare.algorithms.tree import ROOT, Entry, Tree
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.tasks import Totals
from scheduling.algorithms.resources.timeline import NEVER


class QosRules(NamedTuple):
    name: str
    priority: int = 0
    options: Mapping[str, str] = {}
    preempt_mode: str = ""
    """Empty to follow the job's partition."""
    grace_s: int = 0


class AppliedLimit(NamedTuple):
    limit: Limit
    owner: str
    pool: Hashable
    """What it is counted over, such as an account, or one user within a QOS."""

    @property
    def is_budget(self) -> bool:
        """Whether it limits GPU time, which stays spent, rather than what is held at once."""
        return self.limit.measure is Measure.GPU_MILLI_S

    def __str__(self) -> str:
        each = {
            LimitScope.GROUP: "",
            LimitScope.USER: " for each user",
            LimitScope.JOB: " for each job",
        }
        most = in_words(self.limit.measure, self.limit.most)
        return f"{self.limit.option} of {self.owner} allows {most}{each[self.limit.over]}"

    def amount(self, total: Totals, limit_s: float | None) -> int:
        match self.limit.measure:
            case Measure.GPU_MILLI:
                return total.gpu_milli
            case Measure.CPUS:
                return total.cpus
            case Measure.MEMORY_MIB:
                return total.memory_mib
            case Measure.WALL_S:
                return NEVER if limit_s is None else round(limit_s)
            case Measure.GPU_MILLI_S:
                return min(NEVER, round(total.gpu_milli * (NEVER if limit_s is None else limit_s)))
        return 1

    def why_never(self, total: Totals, limit_s: float | None) -> str | None:
        if (amount := self.amount(total, limit_s)) <= self.limit.most:
            return None
        asked = (
            "has no time limit"
            if amount == NEVER
            else f"asks for {in_words(self.limit.measure, amount)}"
        )
        return f"{asked}, and {self}"


Claims = Sequence[tuple[AppliedLimit, int]]
"""How much one job counts towards each of its limits."""


def in_words(measure: Measure, amount: int) -> str:
    match measure:
        case Measure.GPU_MILLI:
            return wording.counted(amount / WHOLE_GPU, "GPU")
        case Measure.MEMORY_MIB:
            return f"{wording.memory(amount)} of memory"
        case Measure.WALL_S:
            return wording.exact_duration(amount)
        case Measure.GPU_MILLI_S:
            return wording.counted(round(amount / WHOLE_GPU / 3600, 2), "GPU-hour")
    return wording.counted(amount, measure.removesuffix("s"))


class SiteLimits:
    """Group limits apply at every level. Of the others, the nearest one up the tree does."""

    def __init__(self, tree: Tree | None = None, qos: Mapping[int, QosRules] | None = None) -> None:
        self.tree, self.qos = tree or Tree({1: Entry(None, ROOT)}), qos or {}
        self._known: dict[tuple[int, int | None], tuple[AppliedLimit, ...]] = {}

    def of(self, association: int, qos: int | None) -> tuple[AppliedLimit, ...]:
        if (association, qos) not in self._known:
            self._known[association, qos] = tuple(self._collect(association, qos))
        return self._known[association, qos]

    def accounts_above(self, association: int) -> list[str]:
        if association not in self.tree.entries:
            return []
        return [self.tree.entries[key].name.lower() for key in self.tree.ancestors(association)]

    def _collect(self, association: int, qos: int | None) -> Iterable[AppliedLimit]:
        if association not in self.tree.entries:
            return []
        limits: dict[Hashable, AppliedLimit] = {}
        for key in self.tree.path(association):
            options = self.tree.entries[key].options
            for limit in limits_in(options):
                pool = (
                    key if limit.over is LimitScope.GROUP else association,
                    limit.option,
                    limit.measure,
                )
                limits[pool] = AppliedLimit(limit, self.tree.label(key), pool)
        if rules := self.qos.get(qos or 0):
            user = self.tree.entries[association].name
            for limit in limits_in(rules.options):
                who = user if limit.over is LimitScope.USER else None
                own = (rules.name, who, limit.option, limit.measure)
                limits[own] = AppliedLimit(limit, f"QOS {rules.name}", own)
        return limits.values()


class UsageOverTime:
    """Use under one cap, as a step function of time."""

    def __init__(self) -> None:
        self.starts = np.array([0, NEVER])
        self.used = np.zeros(2, dtype=np.int64)
        self.now = 0
        self.jobs: list[int] = []

    def add(self, job: int, amount: int, start: int, end: int) -> None:
        first, last = self._step_at(start), self._step_at(end)
        self.used[first:last] += amount
        self.now = int(self.used[0])
        self.jobs.append(job)

    def first_room(self, most: int, duration: int, after: int) -> int:
        """The first moment from which use stays at or below `most` for the duration."""
        for step in np.flatnonzero(self.used[:-1] > most).tolist():
            if self.starts[step] < after + duration and self.starts[step + 1] > after:
                after = int(self.starts[step + 1])
        return after

    def _step_at(self, at: int) -> int:
        step = int(self.starts.searchsorted(at))
        if self.starts[step] != at:
            self.starts = np.insert(self.starts, step, at)
            self.used = np.insert(self.used, step, self.used[step - 1])
        return step


class LimitUsage:
    """Only caps on what runs at once, and budgets, are tallied."""

    def __init__(self) -> None:
        self.tallies: dict[Hashable, UsageOverTime] = {}

    def under(self, applied: AppliedLimit) -> UsageOverTime:
        if applied.pool not in self.tallies:
            self.tallies[applied.pool] = UsageOverTime()
        return self.tallies[applied.pool]

    def add(
        self, job: int, claims: Iterable[tuple[AppliedLimit, int]], start: int, end: int
    ) -> None:
        for applied, amount in claims:
            is_spent = applied.is_budget
            # More than the whole budget is no worse than just past it, and cannot overflow.
            amount = min(amount, applied.limit.most + 1) if is_spent else amount
            self.under(applied).add(
                job, amount, 0 if is_spent else start, NEVER if is_spent else end
            )

    def full_now(self, claims: Iterable[tuple[AppliedLimit, int]]) -> AppliedLimit | None:
        return next(
            (applied for applied, n in claims if self.under(applied).now + n > applied.limit.most),
            None,
        )

    def first_room(
        self, claims: Iterable[tuple[AppliedLimit, int]], duration: int, after: int
    ) -> tuple[int, AppliedLimit | None]:
        """When all the caps have room, and the last that stood in the way."""
        blocker, is_settled = None, False
        while not is_settled and after < NEVER:
            is_settled = True
            for applied, amount in claims:
                at = self.under(applied).first_room(applied.limit.most - amount, duration, after)
                if at > after:
                    after, blocker, is_settled = at, applied, False
        return after, blocker


def claims_on(
    limits: Iterable[AppliedLimit], total: Totals, limit_s: float | None
) -> list[tuple[AppliedLimit, int]]:
    return [
        (applied, amount)
        for applied in limits
        if applied.limit.over is not LimitScope.JOB
        and applied.limit.measure is not Measure.SUBMITTED
        and (amount := applied.amount(total, limit_s))
    ]
