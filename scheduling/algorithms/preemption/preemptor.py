"""Clearing nodes for a pinned job, or for one that may preempt others."""

from collections.abc import Hashable, Sequence
from typing import Final, NamedTuple

from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms import reasons
from scheduling.algorithms.cluster_state import Floor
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
from scheduling.algorithms.snapshot import OVERDUE_MS, Eviction, Need, Reason, Spot, WaitingJob

# Choosing victims is costly, and the next cycle follows as soon as these have stopped.
MAX_PREEMPTORS: Final = 50


class Room(NamedTuple):
    spot: Spot | None = None
    """It is later than now if jobs have to stop first."""
    reason: Reason | None = None
    suspends: tuple[int, ...] = ()


class RoomMaker:
    def __init__(self, floor: Floor, placer: Strategy) -> None:
        self.floor, self.placer, self.snapshot = floor, placer, floor.snapshot
        self.evictions: list[Eviction] = []
        self._leaving = {run.job for run in self.snapshot.running if run.stop_by is not None}
        self._preemptible = preemptible(self.snapshot)
        self._lowest_rank = min((rank for rank, _ in self._preemptible), default=None)
        self._hopeless: set[Hashable] = set()
        self._tries = 0

    def may_preempt(self, job: WaitingJob, demand: Hashable) -> bool:
        if self._lowest_rank is None or self._tries == MAX_PREEMPTORS:
            return False
        rank = rank_of(self.snapshot, job.partition, job.qos)
        return rank > self._lowest_rank and (demand, rank) not in self._hopeless

    def for_job(self, job: WaitingJob, need: Need, demand: Hashable) -> Room:
        pin = self.snapshot.pins.get(job.id)
        if pin and pin.node is not None:
            return self._for_pinned(need, pin, pin.node)
        self._tries += 1
        rank = rank_of(self.snapshot, job.partition, job.qos)
        candidates = [
            v for own, v in self._preemptible if own < rank and v.run.job not in self._leaving
        ]
        if not (
            found := cheapest_victims(self.floor, need, self.placer, candidates, self._leaving)
        ):
            self._hopeless.add((demand, rank))
            return Room()
        victims, spot = found
        for victim in victims:
            if victim.mode != SUSPEND:
                cause = f"Preempted by job {job.id}."
                self._evict(
                    Eviction(victim.run.job, cause, victim.mode == "cancel", victim.grace_s)
                )
        if at := self._cleared_at(spot):
            return Room(spot._replace(at=at), reasons.PREEMPTING)
        return self._suspend(need, spot, victims)

    def _for_pinned(self, need: Need, pin: Pin, node: int) -> Room:
        floor, name = self.floor, self.floor.inventory.names[node]
        spoken_for = self._leaving | self.snapshot.pins.keys()
        evictable = [
            run
            for run in self.snapshot.running
            if run.job not in spoken_for and not run.is_mirrored
        ]

        def room_without(jobs: Sequence[int]) -> Capacity:
            return floor.room_without(need, {*self._leaving, *jobs}, ())

        victims = fewest_victims(
            room_without, tuple(filter(pin.covers, need.ask.shape)), node, evictable
        )
        if victims is None:
            return Room(reason=reasons.special_node_full(name))
        # Nobody is evicted for a job that could not then start.
        is_free = ~floor.promised(need.duration)
        ask = need.ask._replace(allowed=tuple(mask & is_free for mask in need.ask.allowed))
        absent = {*self._leaving, *victims}
        spot = floor.place(need._replace(ask=ask), self.placer, room_without(victims), 0, absent)
        if not spot:
            return Room(reason=reasons.rest_has_no_room(name))
        for job in victims:
            self._evict(Eviction(job, f"Evicted from {name} for pinned job {need.job}."))
        return Room(
            spot._replace(at=self._cleared_at(spot) or OVERDUE_MS), reasons.making_room(name)
        )

    def _evict(self, eviction: Eviction) -> None:
        self.evictions.append(eviction)
        self._leaving.add(eviction.job)
        end = self.floor.holders[eviction.job].end
        self.floor.shift_end(eviction.job, min(end, eviction.grace_s * 1000 or OVERDUE_MS))

    def _cleared_at(self, spot: Spot) -> int:
        """When the last of the jobs that are leaving these nodes will have gone."""
        there = {job for slot in spot.slots for job, _ in self.floor.on_node[slot.node]}
        return max((self.floor.holders[job].end for job in there & self._leaving), default=0)

    def _suspend(self, need: Need, spot: Spot, victims: Sequence[Victim]) -> Room:
        cores = across_cluster(self.floor.inventory, spot.slots, spot.cores)
        if need.use is CoreUse.SHARING and not self.floor.shared.has_row_for(need, cores):
            return Room()
        paused = [victim.run for victim in victims if victim.mode == SUSPEND]
        for run in paused:
            end = need.duration + self.snapshot.left_ms(run)
            self.floor.shift_end(run.job, max(end, self.floor.holders[run.job].end))
        return Room(spot, suspends=tuple(run.job for run in paused))
