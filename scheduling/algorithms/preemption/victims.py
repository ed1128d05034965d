"""Which jobs to suspend, requeue or cancel so that a more important one can start."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import chain, combinations
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.jobs.tasks import RunningJob, totals
from scheduling.algorithms.placement.strategies.base import ConstrainedShape, Strategy
from scheduling.algorithms.snapshot import Candidate, PlacementRequest, Snapshot

SUSPEND: Final = "suspend"
# Among this many candidates or fewer, every set is considered.
MAX_FOR_EXACT_CHOICE: Final = 9
CORES_WORTH_A_GPU: Final = 16
# What stopping any job costs, as if it had run this long, so that fewer victims are cheaper.
RESTART_S: Final = 60


class Victim(NamedTuple):
    cost: float
    run: RunningJob
    mode: str
    grace_s: int


def rank_of(snapshot: Snapshot, partition: int, qos: int | None) -> int:
    """A job may preempt those of a lower rank."""
    if snapshot.preempt_by == "tier":
        return snapshot.partitions[partition].tier
    rules = snapshot.limits.qos.get(qos or 0)
    return rules.priority if rules and snapshot.preempt_by == "qos" else 0


def preemptible(snapshot: Snapshot) -> list[tuple[int, Victim]]:
    """With their ranks, cheapest first. The cost is the work that would be thrown away."""
    victims = []
    for run in snapshot.running if snapshot.preempt_by != "off" else ():
        qos = snapshot.limits.qos.get(run.qos or 0) if snapshot.preempt_by == "qos" else None
        rules = qos if qos and qos.preempt_mode else snapshot.partitions[run.partition]
        if rules.preempt_mode == "off" or run.job in snapshot.pins or run.is_mirrored:
            continue
        total = totals(run.shape)
        size = total.gpu_milli / WHOLE_GPU + total.cpus / CORES_WORTH_A_GPU
        lost_s = RESTART_S + run.active_s(snapshot.now)
        if rules.preempt_mode == SUSPEND:
            lost_s = 0.01 if run.displaced_by else 1
        victim = Victim(size * lost_s, run, rules.preempt_mode, rules.grace_s)
        victims.append((rank_of(snapshot, run.partition, run.qos), victim))
    return sorted(victims, key=lambda ranked: (ranked[1].cost, -ranked[1].run.id))


def cheapest_victims(
    state: ClusterState,
    request: PlacementRequest,
    placer: Strategy,
    pool: Sequence[Victim],
    leaving: Collection[int],
) -> tuple[Sequence[Victim], Candidate] | None:
    """Nodes that are promised to jobs ahead are left alone."""
    is_free = ~state.promised(request.duration)
    request = request._replace(
        constrained=ConstrainedShape(
            request.constrained.shape, tuple(m & is_free for m in request.constrained.allowed)
        )
    )
    useful, promised = (
        np.logical_or.reduce(request.constrained.allowed).tolist(),
        state.promised().tolist(),
    )
    pool = [
        victim
        for victim in pool
        if any(useful[placement.node] for placement in victim.run.placements)
        # A suspended job ends later, which could delay what is reserved after it.
        and not (
            victim.mode == SUSPEND
            and any(promised[placement.node] for placement in victim.run.placements)
        )
    ]

    def candidate_without(victims: Sequence[Victim]) -> Candidate | None:
        gone = {*leaving, *(victim.run.job for victim in victims if victim.mode != SUSPEND)}
        paused = {victim.run.job for victim in victims if victim.mode == SUSPEND}
        return state.place(
            request, placer, state.room_without(request, gone, paused), 0, gone | paused
        )

    if not candidate_without(pool):
        return None
    if len(pool) > MAX_FOR_EXACT_CHOICE:
        pool = _narrowed(pool, candidate_without)
    if len(pool) > MAX_FOR_EXACT_CHOICE:
        sets = [pool]
    else:
        sizes = range(len(pool) + 1)
        sets = list(chain.from_iterable(combinations(pool, size) for size in sizes))
        sets.sort(key=lambda victims: sum(victim.cost for victim in victims))
    return next(
        ((victims, candidate) for victims in sets if (candidate := candidate_without(victims))),
        None,
    )


def _narrowed(
    pool: Sequence[Victim], candidate_without: Callable[[Sequence[Victim]], Candidate | None]
) -> Sequence[Victim]:
    """The nodes that the cheapest jobs clear first, and on them the jobs that matter."""
    enough = bisect_left(range(len(pool)), True, key=lambda n: bool(candidate_without(pool[:n])))
    candidate = candidate_without(pool[:enough])
    nodes = {placement.node for placement in candidate.placements} if candidate else set()
    there = [
        victim
        for victim in pool
        if any(placement.node in nodes for placement in victim.run.placements)
    ]
    for dearest in reversed(there.copy()):
        if len(there) > MAX_FOR_EXACT_CHOICE and candidate_without(
            rest := [v for v in there if v is not dearest]
        ):
            there = rest
    return there
