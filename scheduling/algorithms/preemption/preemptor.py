"""Clearing nodes for a pinned job, or for one that may preempt others."""

from collections.abc import Hashable, Sequence
from typing import Final, NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms import reasons
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.placement.strategies.base import Strategy
from scheduling.algorithms.preemption.pins import Pin, fewest_victims
from scheduling.algorithms.preemption.victims import (
    SUSPEND,
    Victim,
    cheapest_victims,
    preemptible,
    rank_of,
)
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.cores import across_cluster
from scheduling.algorithms.snapshot import (
    OVERDUE_MS,
    Candidate,
    Eviction,
    PlacementRequest,
    Reason,
    WaitingJob,
)

# Choosing victims is costly, and the next cycle follows as soon as these have stopped.
MAX_PREEMPTORS: Final = 50


class Room(NamedTuple):
    candidate: Candidate | None = None
    """It is later than now if jobs have to stop first."""
    reason: Reason | None = None
    suspends: tuple[int, ...] = ()


class Preemptor:
    def __init__(self, state: ClusterState, placer: Strategy) -> None:
        self.state, self.placer, self.snapshot = state, placer, state.snapshot
        self.evictions: list[Eviction] = []
        self._leaving = {run.job for run in self.snapshot.running if run.stop_by is not None}
        self._preemptible = preemptible(self.snapshot)
        self._lowest_rank = min((rank for rank, _ in self._preemptible), default=None)
        self._hopeless: set[Hashable] = set()
        self._tries = 0

    def may_preempt(self, job: WaitingJob, equivalence: Hashable) -> bool:
        if self._lowest_rank is None or self._tries == MAX_PREEMPTORS:
            return False
        rank = rank_of(self.snapshot, job.partition, job.qos)
        return rank > self._lowest_rank and (equivalence, rank) not in self._hopeless

    def for_job(self, job: WaitingJob, request: PlacementRequest, equivalence: Hashable) -> Room:
        pin = self.snapshot.pins.get(job.id)
        if pin and pin.node is not None:
            return self._for_pinned(request, pin, pin.node)
        self._tries += 1
        rank = rank_of(self.snapshot, job.partition, job.qos)
        preemptible_jobs = [
            v for own, v in self._preemptible if own < rank and v.run.job not in self._leaving
        ]
        if not (
            found := cheapest_victims(
                self.state, request, self.placer, preemptible_jobs, self._leaving
            )
        ):
            self._hopeless.add((equivalence, rank))
            return Room()
        victims, candidate = found
        for victim in victims:
            if victim.mode != SUSPEND:
                cause = f"Preempted by job {job.id}."
                self._evict(
                    Eviction(victim.run.job, cause, victim.mode == "cancel", victim.grace_s)
                )
        if at := self._cleared_at(candidate):
            return Room(candidate._replace(at=at), reasons.PREEMPTING)
        return self._suspend(request, candidate, victims)

    def _for_pinned(self, request: PlacementRequest, pin: Pin, node: int) -> Room:
        state, name = self.state, self.state.inventory.names[node]
        spoken_for = self._leaving | self.snapshot.pins.keys()
        evictable = [
            run
            for run in self.snapshot.running
            if run.job not in spoken_for and not run.is_mirrored
        ]

        def room_without(jobs: Sequence[int]) -> Capacity:
            return state.room_without(request, {*self._leaving, *jobs}, ())

        victims = fewest_victims(
            room_without, tuple(filter(pin.covers, request.constrained.shape)), node, evictable
        )
        if victims is None:
            return Room(reason=reasons.special_node_full(name))
        # Nobody is evicted for a job that could not then start.
        is_free = ~state.promised(request.duration)
        constrained = request.constrained._replace(
            allowed=tuple(mask & is_free for mask in request.constrained.allowed)
        )
        absent = {*self._leaving, *victims}
        candidate = state.place(
            request._replace(constrained=constrained), self.placer, room_without(victims), 0, absent
        )
        if not candidate:
            return Room(reason=reasons.rest_has_no_room(name))
        for job in victims:
            self._evict(Eviction(job, f"Evicted from {name} for pinned job {request.job}."))
        return Room(
            candidate._replace(at=self._cleared_at(candidate) or OVERDUE_MS),
            reasons.making_room(name),
        )

    def _evict(self, eviction: Eviction) -> None:
        self.evictions.append(eviction)
        self._leaving.add(eviction.job)
        end = self.state.occupants[eviction.job].end
        self.state.shift_end(eviction.job, min(end, eviction.grace_s * 1000 or OVERDUE_MS))

    def _cleared_at(self, candidate: Candidate) -> int:
        """When the last of the jobs that are leaving these nodes will have gone."""
        there = {
            job
            for placement in candidate.placements
            for job, _ in self.state.on_node[placement.node]
        }
        return max((self.state.occupants[job].end for job in there & self._leaving), default=0)

    def _suspend(
        self, request: PlacementRequest, candidate: Candidate, victims: Sequence[Victim]
    ) -> Room:
        cores = across_cluster(self.state.inventory, candidate.placements, candidate.cores)
        if request.use is CoreUse.SHARING and not self.state.shared.has_row_for(request, cores):
            return Room()
        paused = [victim.run for victim in victims if victim.mode == SUSPEND]
        for run in paused:
            end = request.duration + self.snapshot.left_ms(run)
            self.state.shift_end(run.job, max(end, self.state.occupants[run.job].end))
        return Room(candidate, suspends=tuple(run.job for run in paused))
