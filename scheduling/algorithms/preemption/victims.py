"""Which jobs to suspend, requeue or cancel so that a more important one can start."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import chain, combinations
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU
from scheduling.algorithms.cluster_state import Floor
from scheduling.algorithms.jobs.tasks import RunningJob, totals
from scheduling.algorithms.placement.strategies.base import Ask, Strategy
from scheduling.algorithms.snapshot import Need, Snapshot, Spot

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
    rules = snapshot.caps.qos.get(qos or 0)
    return rules.priority if rules and snapshot.preempt_by == "qos" else 0


def preemptible(snapshot: Snapshot) -> list[tuple[int, Victim]]:
    """With their ranks, cheapest first. The cost is the work that would be thrown away."""
    victims = []
    for run in snapshot.running if snapshot.preempt_by != "off" else ():
        qos = snapshot.caps.qos.get(run.qos or 0) if snapshot.preempt_by == "qos" else None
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
    floor: Floor,
    need: Need,
    placer: Strategy,
    candidates: Sequence[Victim],
    leaving: Collection[int],
) -> tuple[Sequence[Victim], Spot] | None:
    """Nodes that are promised to jobs ahead are left alone."""
    is_free = ~floor.promised(need.duration)
    need = need._replace(ask=Ask(need.ask.shape, tuple(m & is_free for m in need.ask.allowed)))
    useful, promised = np.logical_or.reduce(need.ask.allowed).tolist(), floor.promised().tolist()
    candidates = [
        victim
        for victim in candidates
        if any(useful[slot.node] for slot in victim.run.slots)
        # A suspended job ends later, which could delay what is reserved after it.
        and not (victim.mode == SUSPEND and any(promised[slot.node] for slot in victim.run.slots))
    ]

    def spot_without(victims: Sequence[Victim]) -> Spot | None:
        gone = {*leaving, *(victim.run.job for victim in victims if victim.mode != SUSPEND)}
        paused = {victim.run.job for victim in victims if victim.mode == SUSPEND}
        return floor.place(need, placer, floor.room_without(need, gone, paused), 0, gone | paused)

    if not spot_without(candidates):
        return None
    if len(candidates) > MAX_FOR_EXACT_CHOICE:
        candidates = _narrowed(candidates, spot_without)
    if len(candidates) > MAX_FOR_EXACT_CHOICE:
        sets = [candidates]
    else:
        sizes = range(len(candidates) + 1)
        sets = list(chain.from_iterable(combinations(candidates, size) for size in sizes))
        sets.sort(key=lambda victims: sum(victim.cost for victim in victims))
    return next(((victims, spot) for victims in sets if (spot := spot_without(victims))), None)


def _narrowed(
    candidates: Sequence[Victim], spot_without: Callable[[Sequence[Victim]], Spot | None]
) -> Sequence[Victim]:
    """The nodes that the cheapest jobs clear first, and on them the jobs that matter."""
    enough = bisect_left(
        range(len(candidates)), True, key=lambda n: bool(spot_without(candidates[:n]))
    )
    spot = spot_without(candidates[:enough])
    nodes = {slot.node for slot in spot.slots} if spot else set()
    there = [
        victim for victim in candidates if any(slot.node in nodes for slot in victim.run.slots)
    ]
    for dearest in reversed(there.copy()):
        if len(there) > MAX_FOR_EXACT_CHOICE and spot_without(
            rest := [v for v in there if v is not dearest]
        ):
            there = rest
    return there
