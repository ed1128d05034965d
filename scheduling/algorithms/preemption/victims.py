"""Which jobs to suspend, requeue or cancel so that a more important one can start."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import chain, combinations
from typing import Final, NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.placement.strategies.base import Strategy
from scheduling.algorithms.requests import Candidate, PlacementRequest
from scheduling.algorithms.snapshot import Snapshot

SUSPEND: Final = "suspend"
# Among this many candidates or fewer, every set is considered.
MAX_FOR_EXACT_CHOICE: Final = 9
CORES_WORTH_A_GPU: Final = 16
# What stopping any job costs, as if it had run this long, so that fewer victims are cheaper.
RESTART_S: Final = 60


class Victim(NamedTuple):
    """A running job that may be preempted, and how."""

    run: RunningJob
    rank: int
    cost: float
    """The work that would be thrown away."""
    mode: str
    grace_s: int


def rank_of(snapshot: Snapshot, partition: int, qos: int | None) -> int:
    """Return a job's rank for preemption. It may preempt those of a lower one."""
    if snapshot.policy.preempt_by == "tier":
        return snapshot.partitions[partition].tier
    rules = snapshot.limits.qos.get(qos or 0)
    return rules.priority if rules and snapshot.policy.preempt_by == "qos" else 0


def preemptible(snapshot: Snapshot) -> list[Victim]:
    """List the running jobs that one of a higher rank may preempt, cheapest first."""
    victims, preempt_by = [], snapshot.policy.preempt_by
    for run in snapshot.running if preempt_by != "off" else ():
        qos = snapshot.limits.qos.get(run.qos or 0) if preempt_by == "qos" else None
        rules = qos if qos and qos.preempt_mode else snapshot.partitions[run.partition]
        if rules.preempt_mode == "off" or run.job in snapshot.pins or run.is_mirrored:
            continue
        total = totals(run.shape)
        size = total.gpu_milli / WHOLE_GPU + total.cpus / CORES_WORTH_A_GPU
        lost_s = RESTART_S + run.active_s(snapshot.now)
        if rules.preempt_mode == SUSPEND:
            lost_s = 0.01 if run.displaced_by else 1
        rank = rank_of(snapshot, run.partition, run.qos)
        victims.append(Victim(run, rank, size * lost_s, rules.preempt_mode, rules.grace_s))
    return sorted(victims, key=lambda victim: (victim.cost, -victim.run.run_id))


def cheapest_victims(
    state: ClusterState,
    request: PlacementRequest,
    strategy: Strategy,
    outranked: Sequence[Victim],
    stopping: Collection[int],
) -> tuple[Sequence[Victim], Candidate] | None:
    """Choose the cheapest of the outranked jobs that make room, and say where the job then goes.

    Nodes that are reserved for jobs ahead are left alone.
    """
    request = request.within(~state.booked_nodes(request.duration_ms))
    is_useful, is_booked = request.nodes.tolist(), state.booked_nodes().tolist()
    possible: Sequence[Victim] = [
        victim
        for victim in outranked
        if any(is_useful[node] for node, _ in victim.run.placements)
        # A suspended job ends later, which could delay what is reserved after it.
        and not (victim.mode == SUSPEND and any(is_booked[n] for n, _ in victim.run.placements))
    ]

    def place_without(victims: Sequence[Victim]) -> Candidate | None:
        stopped = {*stopping, *(victim.run.job for victim in victims if victim.mode != SUSPEND)}
        suspended = {victim.run.job for victim in victims if victim.mode == SUSPEND}
        room = state.room_without(request, stopped, suspended)
        return state.place(request, strategy, room, 0, stopped | suspended)

    if not place_without(possible):
        return None
    if len(possible) > MAX_FOR_EXACT_CHOICE:
        possible = _narrowed(possible, place_without)
    if len(possible) > MAX_FOR_EXACT_CHOICE:
        sets = [possible]
    else:
        sizes = range(len(possible) + 1)
        sets = list(chain.from_iterable(combinations(possible, size) for size in sizes))
        sets.sort(key=lambda victims: sum(victim.cost for victim in victims))
    return next(((victims, found) for victims in sets if (found := place_without(victims))), None)


def _narrowed(
    possible: Sequence[Victim], place_without: Callable[[Sequence[Victim]], Candidate | None]
) -> Sequence[Victim]:
    """Keep to the nodes that the cheapest jobs clear first, and there spare the dearest jobs."""
    enough = bisect_left(
        range(len(possible)), True, key=lambda count: bool(place_without(possible[:count]))
    )
    candidate = place_without(possible[:enough])
    nodes = {node for node, _ in candidate.placements} if candidate else set()
    kept = [victim for victim in possible if any(n in nodes for n, _ in victim.run.placements)]
    for dearest in reversed(kept.copy()):
        rest = [victim for victim in kept if victim is not dearest]
        if len(kept) > MAX_FOR_EXACT_CHOICE and place_without(rest):
            kept = rest
    return kept
