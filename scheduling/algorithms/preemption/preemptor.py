"""Clearing nodes for a pinned job, or for one that may preempt others."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms import reasons
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.jobs.waiting import Reason, WaitingJob
from scheduling.algorithms.placement.strategies.base import Strategy
from scheduling.algorithms.plan import Eviction
from scheduling.algorithms.preemption.pins import Pin, fewest_victims
from scheduling.algorithms.preemption.victims import (
    SUSPEND,
    Victim,
    cheapest_victims,
    preemptible,
    rank_of,
)
from scheduling.algorithms.requests import Candidate, EquivalenceClass, PlacementRequest
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.cores import across_cluster
from scheduling.algorithms.snapshot import OVERDUE_MS

# Choosing victims is costly, and the next cycle follows as soon as these have stopped.
MAX_PREEMPTORS: Final = 50


class RoomNow(NamedTuple):
    """The job can start at once, on the cores of the jobs that it suspends."""

    candidate: Candidate
    suspends: tuple[int, ...]


class RoomLater(NamedTuple):
    """The job can start once other jobs have stopped."""

    candidate: Candidate
    reason: Reason


class NoVictims(NamedTuple):
    """No jobs that it may preempt would make room. A pinned job is told why."""

    reason: Reason | None = None


class Preemptor:
    """One cycle's preemptions."""

    def __init__(self, state: ClusterState, strategy: Strategy) -> None:
        self.state, self.strategy, self.snapshot = state, strategy, state.snapshot
        self.evictions: list[Eviction] = []
        self._stopping = {run.job for run in self.snapshot.running if run.stop_by is not None}
        self._preemptible = preemptible(self.snapshot)
        self._lowest_rank = min((victim.rank for victim in self._preemptible), default=None)
        self._failed: set[tuple[EquivalenceClass, int]] = set()
        """The equivalence classes and ranks for which no victims were found."""
        self._tries = 0

    def is_worth_trying(self, job: WaitingJob, equivalence: EquivalenceClass) -> bool:
        """Say whether the job outranks some running one, and no job like it has failed yet."""
        if self._lowest_rank is None or self._tries == MAX_PREEMPTORS:
            return False
        rank = rank_of(self.snapshot, job.partition, job.qos)
        return rank > self._lowest_rank and (equivalence, rank) not in self._failed

    def make_room(
        self, job: WaitingJob, request: PlacementRequest, equivalence: EquivalenceClass
    ) -> RoomNow | RoomLater | NoVictims:
        """Choose the job's victims, and note the evictions of those that must stop."""
        pin = self.snapshot.pins.get(job.id)
        if pin and pin.node is not None:
            return self._clear_special_node(job, request, pin, pin.node)
        self._tries += 1
        rank = rank_of(self.snapshot, job.partition, job.qos)
        outranked = [
            victim
            for victim in self._preemptible
            if victim.rank < rank and victim.run.job not in self._stopping
        ]
        choice = cheapest_victims(self.state, request, self.strategy, outranked, self._stopping)
        if not choice:
            self._failed.add((equivalence, rank))
            return NoVictims()
        victims, candidate = choice
        for victim in victims:
            if victim.mode != SUSPEND:
                cause, cancels_victim = f"Preempted by job {job.id}.", victim.mode == "cancel"
                self._evict(Eviction(victim.run.job, job, cause, cancels_victim, victim.grace_s))
        if cleared_ms := self._cleared_ms(candidate):
            return RoomLater(candidate._replace(offset_ms=cleared_ms), reasons.PREEMPTING)
        return self._suspend(request, candidate, victims)

    def _clear_special_node(
        self, job: WaitingJob, request: PlacementRequest, pin: Pin, node: int
    ) -> RoomLater | NoVictims:
        """Evict the fewest jobs that make room for the pinned tasks, and never a pinned one."""
        state, name = self.state, self.state.inventory.names[node]
        if pin.unmet:
            return NoVictims(reasons.no_special_node(pin))
        exempt = self._stopping | self.snapshot.pins.keys()
        evictable = [
            run for run in self.snapshot.running if run.job not in exempt and not run.is_mirrored
        ]

        def room_without(jobs: Sequence[int]) -> Capacity:
            return state.room_without(request, {*self._stopping, *jobs}, ())

        pinned_groups = tuple(filter(pin.covers, request.shape))
        victims = fewest_victims(room_without, pinned_groups, node, evictable)
        if victims is None:
            return NoVictims(reasons.special_node_full(name))
        # Nobody is evicted for a job that could not then start.
        unbooked = request.within(~state.booked_nodes(request.duration_ms))
        gone = {*self._stopping, *victims}
        if not (candidate := state.place(unbooked, self.strategy, room_without(victims), 0, gone)):
            return NoVictims(reasons.pinned_job_has_no_room(name))
        for victim in victims:
            self._evict(Eviction(victim, job, f"Evicted from {name} for pinned job {job.id}."))
        cleared_ms = self._cleared_ms(candidate) or OVERDUE_MS
        return RoomLater(candidate._replace(offset_ms=cleared_ms), reasons.awaiting_evictions(name))

    def _evict(self, eviction: Eviction) -> None:
        self.evictions.append(eviction)
        self._stopping.add(eviction.victim)
        end_ms = self.state.occupants[eviction.victim].end_ms
        self.state.move_end(eviction.victim, min(end_ms, eviction.grace_s * 1000 or OVERDUE_MS))

    def _cleared_ms(self, candidate: Candidate) -> int:
        """Return when the last job that is stopping on these nodes will be gone, or 0."""
        present = {job for node, _ in candidate.placements for job, _ in self.state.tasks_on[node]}
        ends_ms = (self.state.occupants[job].end_ms for job in present & self._stopping)
        return max(ends_ms, default=0)

    def _suspend(
        self, request: PlacementRequest, candidate: Candidate, victims: Sequence[Victim]
    ) -> RoomNow | NoVictims:
        """Put off the ends of the victims that lend their cores, by as long as the job may run."""
        cores = across_cluster(self.state.inventory, candidate.placements, candidate.cores)
        if request.core_use is CoreUse.SHARING and not self.state.shared_cores.has_row_for(
            request, cores
        ):
            return NoVictims()
        suspended = [victim.run for victim in victims if victim.mode == SUSPEND]
        for run in suspended:
            end_ms = request.duration_ms + self.snapshot.left_ms(run)
            self.state.move_end(run.job, max(end_ms, self.state.occupants[run.job].end_ms))
        return RoomNow(candidate, tuple(run.job for run in suspended))
