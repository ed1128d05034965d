"""The cluster as one cycle sees it: who holds what now, and what is promised for later."""

from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import MILLI_PER_CORE, Mask
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import Slot, tasks_of
from scheduling.algorithms.placement.strategies.base import Ask, Strategy
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.cores import across_cluster, count_by_node, on_node, pick_cores
from scheduling.algorithms.resources.timeline import (
    CPU,
    FIRST_GPU,
    MEMORY,
    NEVER,
    SHARERS,
    Held,
    Timeline,
)
from scheduling.algorithms.rows.shared_cores import SharedCores
from scheduling.algorithms.snapshot import Need, Snapshot, Spot, Start

# After this many openings have proved too tight, ever more of them are skipped.
OPENINGS_TRIED_IN_TURN: Final = 32


class Holder(NamedTuple):
    need: Need
    slots: Sequence[Slot]
    cores: Sequence[int]
    end: int


class Floor:
    """`capacity` counts only the cores of jobs that do not share them; `shared` has the rest."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.inventory = snapshot.capacity.inventory
        self.all_cpu_milli = self.inventory.cpus * MILLI_PER_CORE
        self.holders: dict[int, Holder] = {}
        self.busy = [0] * len(self.inventory)
        self.on_node: list[list[tuple[int, int]]] = [[] for _ in self.busy]
        """Each task's job and cores."""
        self.sharers = np.zeros(len(self.inventory), dtype=np.int64)
        for run in snapshot.running:
            need = Need(run.job, run.partition, Ask(run.shape, ()), 0, run.use)
            self._seat(Holder(need, run.slots, run.cores, snapshot.end_of(run)))
        self.capacity = snapshot.capacity.with_cpu(
            np.where(self.sharers, self.all_cpu_milli, snapshot.capacity.cpu_milli)
        )
        self.shared = SharedCores(snapshot)
        self.has_sharers = bool(self.sharers.any())
        self.attempts = 0
        self._timeline: Timeline | None = None
        for window in snapshot.maintenance:
            start, end = max(0, snapshot.ms(window.starts_at)), snapshot.ms(window.ends_at)
            for node in window.nodes.nonzero()[0].tolist() if end > start else ():
                self.timeline.close(node, start, end)
                self._note_booking([node], start)

    @property
    def timeline(self) -> Timeline:
        """Built only once some job has to wait."""
        if self._timeline is None:
            shapes = self.snapshot.shapes.values()
            self._timeline = Timeline(
                self.capacity,
                self.sharers,
                *self._endings(),
                with_gpu_memory=any(group.gpu_memory_mib for shape in shapes for group in shape),
            )
        return self._timeline

    def promised(self, before: int = NEVER) -> Mask:
        """The nodes on which a reservation or maintenance begins before that moment."""
        if self._timeline is None:
            return self.inventory.named(())
        return self._timeline.first_booking < before

    def room(self, need: Need, at: int = 0) -> Capacity:
        """What the job could have from then until its limit, rows aside."""
        if not need.duration or not (at or self._timeline):
            if need.use is CoreUse.SOLE and not self.has_sharers:
                return self.capacity
            return self._seen_by(need.use, self.capacity, self.sharers > 0)
        nodes = np.logical_or.reduce(need.ask.allowed)
        if not at:
            nodes = nodes & self.promised(need.duration) & (self.capacity.cpu_milli > 0)
        if not len(rows := nodes.nonzero()[0]):
            return self._seen_by(need.use, self.capacity, self.sharers > 0)
        free = self.timeline.throughout(rows, at, at + need.duration)
        edge = FIRST_GPU + self.timeline.bays
        shares, memory = free[FIRST_GPU:edge].T, free[edge:].T
        room, is_shared = self.capacity.copy(), self.sharers > 0
        room.overwrite(rows, free[CPU] * (free[MEMORY] >= 0), free[MEMORY], shares, memory)
        is_shared[rows] = free[SHARERS] < 0
        return self._seen_by(need.use, room, is_shared)

    def room_without(self, need: Need, gone: Collection[int], paused: Collection[int]) -> Capacity:
        """What it could have now, if some jobs had ended and others had lent their cores."""
        room, is_shared = self.capacity.copy(), self.sharers > 0
        for job in gone:
            room.release_all(tasks_of(self.holders[job].need.ask.shape), self.holders[job].slots)
        cpu_milli = self.capacity.cpu_milli.copy()
        for node, (sole, shared) in self._cores_left({*gone, *paused}).items():
            cpu_milli[node] = self.all_cpu_milli[node] - sole.bit_count() * MILLI_PER_CORE
            is_shared[node] = shared > 0
        for job in paused:
            # A suspended job is still on its nodes, and the two kinds never mix.
            if self.holders[job].need.use is not need.use:
                cpu_milli[[slot.node for slot in self.holders[job].slots]] = 0
        return self._seen_by(need.use, room.with_cpu(cpu_milli), is_shared)

    def attempt(self, need: Need, placer: Strategy, at: int = 0) -> Spot | None:
        self.attempts += 1
        if self._timeline and not at and not self._might_fit(need.ask):
            return None
        return self.place(need, placer, self.room(need, at), at)

    def place(
        self, need: Need, placer: Strategy, room: Capacity, at: int, absent: Collection[int] = ()
    ) -> Spot | None:
        """A spot within the room. Cores are chosen if it is now, or if the job shares them."""
        if need.use is not CoreUse.SHARING:
            placement = placer.place(room, [need.ask])
            return placement and self.spot_on(need, at, placement.slots[0], absent)
        for taken, row in self.shared.choices(need, at, absent):
            free = self.all_cpu_milli - count_by_node(self.inventory, taken) * MILLI_PER_CORE
            if placement := placer.place(
                room.with_cpu(np.minimum(room.cpu_milli, free)), [need.ask]
            ):
                slots = placement.slots[0]
                busy = {slot.node: on_node(self.inventory, taken, slot.node) for slot in slots}
                return Spot(
                    at,
                    slots,
                    pick_cores(self.inventory, busy, tasks_of(need.ask.shape), slots),
                    row,
                )
        return None

    def keep(self, need: Need, at: int, slots: Sequence[Slot]) -> Spot | None:
        """The very slots of an earlier reservation, if they are still to be had then."""
        nodes, first = np.array([slot.node for slot in slots]), 0
        for group, allowed in zip(need.ask.shape, need.ask.allowed, strict=True):
            if need.use is CoreUse.SHARING or not allowed[nodes[first : first + group.size]].all():
                return None
            first += group.size
        own = np.zeros(len(self.inventory), dtype=bool)
        own[nodes] = True
        room = self.room(need._replace(ask=Ask(need.ask.shape, (own,))), at)
        room = room.copy() if room is self.capacity else room
        room.take_all(tasks_of(need.ask.shape), slots)
        return None if room.is_overbooked(nodes).any() else self.spot_on(need, at, list(slots))

    def earliest(
        self, need: Need, placer: Strategy, after: int, earlier: Spot | None
    ) -> Spot | None:
        """A job keeps the slots that it was promised unless it can start sooner elsewhere, so
        that the estimates of the jobs behind it stay as they are too."""
        earlier = earlier if earlier and earlier.at >= after else None
        groups = list(zip(need.ask.shape, need.ask.allowed, strict=True))
        for at in _thinned(self.timeline.openings(groups, need.use, need.duration, after)):
            if earlier and at >= earlier.at:
                if kept := self.keep(need, earlier.at, earlier.slots):
                    return kept
                earlier = None
            end = at + need.duration
            able = tuple(mask & self.timeline.fitting(g, need.use, at, end) for g, mask in groups)
            if spot := self.attempt(need._replace(ask=Ask(need.ask.shape, able)), placer, at):
                return spot
        return earlier and self.keep(need, earlier.at, earlier.slots)

    def occupy(self, need: Need, spot: Spot) -> None:
        """Start the job now."""
        held = self._held(need, spot)
        tasks = [
            task if cpu_milli == task.cpu_milli else task._replace(cpu_milli=cpu_milli)
            for task, _, cpu_milli, _ in held
        ]
        self.capacity.take_all(tasks, spot.slots)
        self._seat(Holder(need, spot.slots, spot.cores, need.duration))
        if need.use is CoreUse.SHARING:
            self.has_sharers = True
            self.shared.add(need, spot, across_cluster(self.inventory, spot.slots, spot.cores))
        if self._timeline:
            self._timeline.book(held, 0, need.duration)

    def retake(self, start: Start) -> bool:
        """Hold the room of a start that an earlier cycle chose, if it is still free."""
        job = start.job
        duration = self.snapshot.duration(job.limit_s, job.partition, start.use)
        need = Need(job.id, job.partition, start.ask, duration, start.use)
        if spot := self.keep(need._replace(duration=0), 0, start.slots):
            self.occupy(need, spot)
        return spot is not None

    def reserve(self, need: Need, spot: Spot) -> None:
        self.timeline.book(
            self._held(need, spot._replace(cores=())), spot.at, spot.at + need.duration
        )
        self._note_booking([slot.node for slot in spot.slots], spot.at)
        if need.use is CoreUse.SHARING:
            self.shared.reserve(need, spot, across_cluster(self.inventory, spot.slots, spot.cores))

    def shift_end(self, job: int, end: int) -> None:
        """A job will stop sooner, having been preempted, or later, having been suspended."""
        timeline, holder = self.timeline, self.holders[job]
        held = self._held(holder.need, Spot(0, list(holder.slots)))
        timeline.book(
            held, min(holder.end, end), max(holder.end, end), 1 if end > holder.end else -1
        )
        self.holders[job] = holder._replace(end=end)
        self.shared.ends[job] = end

    def room_for_search(self, jobs: Sequence[int]) -> Capacity:
        """Where these starts may move without delaying a reservation. It ends the cycle."""
        holders = [self.holders[job] for job in jobs]
        for holder in holders:
            self.capacity.release_all(tasks_of(holder.need.ask.shape), holder.slots)
            if self._timeline:
                held = self._held(holder.need, Spot(0, list(holder.slots)))
                self._timeline.book(held, 0, holder.end, sign=-1)
        longest = max(holders, key=lambda holder: holder.end).need
        return self.room(longest._replace(ask=Ask((), (~self.inventory.named(()),)))).copy()

    def _might_fit(self, ask: Ask) -> bool:
        """Reservations aside, which are costly to consult."""
        groups = zip(ask.shape, ask.allowed, strict=True)
        return all(self.capacity.room(group) @ allowed >= group.size for group, allowed in groups)

    def _seen_by(self, use: CoreUse, room: Capacity, is_shared: Mask) -> Capacity:
        if use is CoreUse.SOLE:
            return room.with_cpu(room.cpu_milli * ~is_shared) if is_shared.any() else room
        is_open = room.cpu_milli == self.all_cpu_milli
        return room.with_cpu(
            room.cpu_milli * (is_open if use is CoreUse.SHARING else is_open & ~is_shared)
        )

    def spot_on(self, need: Need, at: int, slots: list[Slot], absent: Collection[int] = ()) -> Spot:
        if at:
            return Spot(at, slots)
        busy: Sequence[int] | dict[int, int] = self.busy
        if absent:
            left = self._cores_left(absent)
            busy = {node: left[node][0] if node in left else self.busy[node] for node, _ in slots}
        return Spot(
            0, slots, pick_cores(self.inventory, busy, tasks_of(need.ask.shape), slots, need.use)
        )

    def _seat(self, holder: Holder) -> None:
        self.holders[holder.need.job] = holder
        job, busy, on_node = holder.need.job, self.busy, self.on_node
        for (node, _), cores in zip(holder.slots, holder.cores, strict=True):
            busy[node] |= cores
            on_node[node].append((job, cores))
        if holder.need.use is CoreUse.SHARING:
            np.add.at(self.sharers, [slot.node for slot in holder.slots], 1)

    def _held(self, need: Need, spot: Spot) -> list[Held]:
        tasks, slots = tasks_of(need.ask.shape), spot.slots
        if need.use is CoreUse.SHARING:
            cpu = [0] * len(tasks)
        elif spot.cores:
            # Cores that a suspended job has lent are counted already.
            fresh = (
                cores & ~self.busy[slot.node] for slot, cores in zip(slots, spot.cores, strict=True)
            )
            cpu = [cores.bit_count() * MILLI_PER_CORE for cores in fresh]
        elif need.use is CoreUse.WHOLE_NODES:
            unclaimed = {node: int(self.all_cpu_milli[node]) for node, _ in slots}
            cpu = [unclaimed.pop(node, 0) for node, _ in slots]
        else:
            cpu = [task.cpu_milli for task in tasks]
        return list(zip(tasks, slots, cpu, [need.use] * len(tasks), strict=True))

    def _endings(self) -> tuple[list[Held], list[int]]:
        """A core that two jobs hold is free only when the later has ended."""
        counted, held, ends = [0] * len(self.inventory), [], []
        for need, slots, cores, end in sorted(self.holders.values(), key=lambda own: -own.end):
            use, is_shared = need.use, need.use is CoreUse.SHARING
            for task, slot, own in zip(tasks_of(need.ask.shape), slots, cores, strict=True):
                own = 0 if is_shared else own & ~counted[slot[0]]
                counted[slot[0]] |= own
                held.append((task, slot, own.bit_count() * MILLI_PER_CORE, use))
            ends += [end] * len(slots)
        return held, ends

    def _cores_left(self, absent: Collection[int]) -> dict[int, list[int]]:
        """On the absent jobs' nodes, the cores that the others hold: unshared, and shared."""
        left = {slot.node: [0, 0] for job in absent for slot in self.holders[job].slots}
        for node, masks in left.items():
            for job, cores in self.on_node[node]:
                if job not in absent:
                    masks[self.holders[job].need.use is CoreUse.SHARING] |= cores
        return left

    def _note_booking(self, nodes: list[int], at: int) -> None:
        np.minimum.at(self.timeline.first_booking, nodes, at)


def _thinned(times: Iterator[int]) -> Iterator[int]:
    """The first few, then ever fewer, and always the last."""
    wanted, skipped = 0, None
    for number, at in enumerate(times):
        skipped = at if number < wanted else None
        if skipped is None:
            wanted += 1 if number < OPENINGS_TRIED_IN_TURN else number // 4
            yield at
    if skipped is not None:
        yield skipped
