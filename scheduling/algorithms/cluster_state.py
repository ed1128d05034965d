"""The cluster as one cycle sees it: who holds what now, and what is promised for later."""

from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import MILLI_PER_CORE, Mask
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import TaskPlacement, tasks_of
from scheduling.algorithms.placement.strategies.base import ConstrainedShape, Strategy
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
from scheduling.algorithms.snapshot import Candidate, PlacementRequest, Snapshot, Start

# After this many openings have proved too tight, ever more of them are skipped.
OPENINGS_TRIED_IN_TURN: Final = 32


class Occupant(NamedTuple):
    request: PlacementRequest
    placements: Sequence[TaskPlacement]
    cores: Sequence[int]
    end: int


class ClusterState:
    """`capacity` counts only the cores of jobs that do not share them; `shared` has the rest."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.inventory = snapshot.capacity.inventory
        self.all_cpu_milli = self.inventory.cpus * MILLI_PER_CORE
        self.occupants: dict[int, Occupant] = {}
        self.busy = [0] * len(self.inventory)
        self.on_node: list[list[tuple[int, int]]] = [[] for _ in self.busy]
        """Each task's job and cores."""
        self.sharers = np.zeros(len(self.inventory), dtype=np.int64)
        for run in snapshot.running:
            request = PlacementRequest(
                run.job, run.partition, ConstrainedShape(run.shape, ()), 0, run.use
            )
            self._add_occupant(Occupant(request, run.placements, run.cores, snapshot.end_of(run)))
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

    def room(self, request: PlacementRequest, at: int = 0) -> Capacity:
        """What the job could have from then until its limit, rows aside."""
        if not request.duration or not (at or self._timeline):
            if request.use is CoreUse.SOLE and not self.has_sharers:
                return self.capacity
            return self._seen_by(request.use, self.capacity, self.sharers > 0)
        nodes = np.logical_or.reduce(request.constrained.allowed)
        if not at:
            nodes = nodes & self.promised(request.duration) & (self.capacity.cpu_milli > 0)
        if not len(rows := nodes.nonzero()[0]):
            return self._seen_by(request.use, self.capacity, self.sharers > 0)
        free = self.timeline.throughout(rows, at, at + request.duration)
        edge = FIRST_GPU + self.timeline.bays
        shares, memory = free[FIRST_GPU:edge].T, free[edge:].T
        room, is_shared = self.capacity.copy(), self.sharers > 0
        room.overwrite(rows, free[CPU] * (free[MEMORY] >= 0), free[MEMORY], shares, memory)
        is_shared[rows] = free[SHARERS] < 0
        return self._seen_by(request.use, room, is_shared)

    def room_without(
        self, request: PlacementRequest, gone: Collection[int], paused: Collection[int]
    ) -> Capacity:
        """What it could have now, if some jobs had ended and others had lent their cores."""
        room, is_shared = self.capacity.copy(), self.sharers > 0
        for job in gone:
            room.release_all(
                tasks_of(self.occupants[job].request.constrained.shape),
                self.occupants[job].placements,
            )
        cpu_milli = self.capacity.cpu_milli.copy()
        for node, (sole, shared) in self._cores_left({*gone, *paused}).items():
            cpu_milli[node] = self.all_cpu_milli[node] - sole.bit_count() * MILLI_PER_CORE
            is_shared[node] = shared > 0
        for job in paused:
            # A suspended job is still on its nodes, and the two kinds never mix.
            if self.occupants[job].request.use is not request.use:
                cpu_milli[[placement.node for placement in self.occupants[job].placements]] = 0
        return self._seen_by(request.use, room.with_cpu(cpu_milli), is_shared)

    def attempt(self, request: PlacementRequest, placer: Strategy, at: int = 0) -> Candidate | None:
        self.attempts += 1
        if self._timeline and not at and not self._might_fit(request.constrained):
            return None
        return self.place(request, placer, self.room(request, at), at)

    def place(
        self,
        request: PlacementRequest,
        placer: Strategy,
        room: Capacity,
        at: int,
        absent: Collection[int] = (),
    ) -> Candidate | None:
        """A spot within the room. Cores are chosen if it is now, or if the job shares them."""
        if request.use is not CoreUse.SHARING:
            result = placer.place(room, [request.constrained])
            return result and self.candidate_on(request, at, result.placements[0], absent)
        for taken, row in self.shared.choices(request, at, absent):
            free = self.all_cpu_milli - count_by_node(self.inventory, taken) * MILLI_PER_CORE
            if result := placer.place(
                room.with_cpu(np.minimum(room.cpu_milli, free)), [request.constrained]
            ):
                placements = result.placements[0]
                busy = {
                    placement.node: on_node(self.inventory, taken, placement.node)
                    for placement in placements
                }
                return Candidate(
                    at,
                    placements,
                    pick_cores(
                        self.inventory, busy, tasks_of(request.constrained.shape), placements
                    ),
                    row,
                )
        return None

    def keep(
        self, request: PlacementRequest, at: int, placements: Sequence[TaskPlacement]
    ) -> Candidate | None:
        """The very slots of an earlier reservation, if they are still to be had then."""
        nodes, first = np.array([placement.node for placement in placements]), 0
        for group, allowed in zip(
            request.constrained.shape, request.constrained.allowed, strict=True
        ):
            if (
                request.use is CoreUse.SHARING
                or not allowed[nodes[first : first + group.size]].all()
            ):
                return None
            first += group.size
        own = np.zeros(len(self.inventory), dtype=bool)
        own[nodes] = True
        room = self.room(
            request._replace(constrained=ConstrainedShape(request.constrained.shape, (own,))), at
        )
        room = room.copy() if room is self.capacity else room
        room.take_all(tasks_of(request.constrained.shape), placements)
        return (
            None
            if room.is_overbooked(nodes).any()
            else self.candidate_on(request, at, list(placements))
        )

    def earliest(
        self, request: PlacementRequest, placer: Strategy, after: int, earlier: Candidate | None
    ) -> Candidate | None:
        """A job keeps the slots that it was promised unless it can start sooner elsewhere, so
        that the estimates of the jobs behind it stay as they are too."""
        earlier = earlier if earlier and earlier.at >= after else None
        groups = list(zip(request.constrained.shape, request.constrained.allowed, strict=True))
        for at in _thinned(self.timeline.openings(groups, request.use, request.duration, after)):
            if earlier and at >= earlier.at:
                if kept := self.keep(request, earlier.at, earlier.placements):
                    return kept
                earlier = None
            end = at + request.duration
            able = tuple(
                mask & self.timeline.fitting(g, request.use, at, end) for g, mask in groups
            )
            if candidate := self.attempt(
                request._replace(constrained=ConstrainedShape(request.constrained.shape, able)),
                placer,
                at,
            ):
                return candidate
        return earlier and self.keep(request, earlier.at, earlier.placements)

    def occupy(self, request: PlacementRequest, candidate: Candidate) -> None:
        """Start the job now."""
        held = self._held(request, candidate)
        tasks = [
            task if cpu_milli == task.cpu_milli else task._replace(cpu_milli=cpu_milli)
            for task, _, cpu_milli, _ in held
        ]
        self.capacity.take_all(tasks, candidate.placements)
        self._add_occupant(
            Occupant(request, candidate.placements, candidate.cores, request.duration)
        )
        if request.use is CoreUse.SHARING:
            self.has_sharers = True
            self.shared.add(
                request,
                candidate,
                across_cluster(self.inventory, candidate.placements, candidate.cores),
            )
        if self._timeline:
            self._timeline.book(held, 0, request.duration)

    def retake(self, start: Start) -> bool:
        """Hold the room of a start that an earlier cycle chose, if it is still free."""
        job = start.job
        duration = self.snapshot.duration(job.limit_s, job.partition, start.use)
        request = PlacementRequest(job.id, job.partition, start.constrained, duration, start.use)
        if candidate := self.keep(request._replace(duration=0), 0, start.placements):
            self.occupy(request, candidate)
        return candidate is not None

    def reserve(self, request: PlacementRequest, candidate: Candidate) -> None:
        self.timeline.book(
            self._held(request, candidate._replace(cores=())),
            candidate.at,
            candidate.at + request.duration,
        )
        self._note_booking([placement.node for placement in candidate.placements], candidate.at)
        if request.use is CoreUse.SHARING:
            self.shared.reserve(
                request,
                candidate,
                across_cluster(self.inventory, candidate.placements, candidate.cores),
            )

    def shift_end(self, job: int, end: int) -> None:
        """A job will stop sooner, having been preempted, or later, having been suspended."""
        timeline, occupant = self.timeline, self.occupants[job]
        held = self._held(occupant.request, Candidate(0, list(occupant.placements)))
        timeline.book(
            held, min(occupant.end, end), max(occupant.end, end), 1 if end > occupant.end else -1
        )
        self.occupants[job] = occupant._replace(end=end)
        self.shared.ends[job] = end

    def room_for_search(self, jobs: Sequence[int]) -> Capacity:
        """Where these starts may move without delaying a reservation. It ends the cycle."""
        occupants = [self.occupants[job] for job in jobs]
        for occupant in occupants:
            self.capacity.release_all(
                tasks_of(occupant.request.constrained.shape), occupant.placements
            )
            if self._timeline:
                held = self._held(occupant.request, Candidate(0, list(occupant.placements)))
                self._timeline.book(held, 0, occupant.end, sign=-1)
        longest = max(occupants, key=lambda occupant: occupant.end).request
        return self.room(
            longest._replace(constrained=ConstrainedShape((), (~self.inventory.named(()),)))
        ).copy()

    def _might_fit(self, constrained: ConstrainedShape) -> bool:
        """Reservations aside, which are costly to consult."""
        groups = zip(constrained.shape, constrained.allowed, strict=True)
        return all(self.capacity.room(group) @ allowed >= group.size for group, allowed in groups)

    def _seen_by(self, use: CoreUse, room: Capacity, is_shared: Mask) -> Capacity:
        if use is CoreUse.SOLE:
            return room.with_cpu(room.cpu_milli * ~is_shared) if is_shared.any() else room
        is_open = room.cpu_milli == self.all_cpu_milli
        return room.with_cpu(
            room.cpu_milli * (is_open if use is CoreUse.SHARING else is_open & ~is_shared)
        )

    def candidate_on(
        self,
        request: PlacementRequest,
        at: int,
        placements: list[TaskPlacement],
        absent: Collection[int] = (),
    ) -> Candidate:
        if at:
            return Candidate(at, placements)
        busy: Sequence[int] | dict[int, int] = self.busy
        if absent:
            left = self._cores_left(absent)
            busy = {
                node: left[node][0] if node in left else self.busy[node] for node, _ in placements
            }
        return Candidate(
            0,
            placements,
            pick_cores(
                self.inventory, busy, tasks_of(request.constrained.shape), placements, request.use
            ),
        )

    def _add_occupant(self, occupant: Occupant) -> None:
        self.occupants[occupant.request.job] = occupant
        job, busy, on_node = occupant.request.job, self.busy, self.on_node
        for (node, _), cores in zip(occupant.placements, occupant.cores, strict=True):
            busy[node] |= cores
            on_node[node].append((job, cores))
        if occupant.request.use is CoreUse.SHARING:
            np.add.at(self.sharers, [placement.node for placement in occupant.placements], 1)

    def _held(self, request: PlacementRequest, candidate: Candidate) -> list[Held]:
        tasks, placements = tasks_of(request.constrained.shape), candidate.placements
        if request.use is CoreUse.SHARING:
            cpu = [0] * len(tasks)
        elif candidate.cores:
            # Cores that a suspended job has lent are counted already.
            fresh = (
                cores & ~self.busy[placement.node]
                for placement, cores in zip(placements, candidate.cores, strict=True)
            )
            cpu = [cores.bit_count() * MILLI_PER_CORE for cores in fresh]
        elif request.use is CoreUse.WHOLE_NODES:
            unclaimed = {node: int(self.all_cpu_milli[node]) for node, _ in placements}
            cpu = [unclaimed.pop(node, 0) for node, _ in placements]
        else:
            cpu = [task.cpu_milli for task in tasks]
        return list(zip(tasks, placements, cpu, [request.use] * len(tasks), strict=True))

    def _endings(self) -> tuple[list[Held], list[int]]:
        """A core that two jobs hold is free only when the later has ended."""
        counted, held, ends = [0] * len(self.inventory), [], []
        for request, placements, cores, end in sorted(
            self.occupants.values(), key=lambda own: -own.end
        ):
            use, is_shared = request.use, request.use is CoreUse.SHARING
            for task, placement, own in zip(
                tasks_of(request.constrained.shape), placements, cores, strict=True
            ):
                own = 0 if is_shared else own & ~counted[placement[0]]
                counted[placement[0]] |= own
                held.append((task, placement, own.bit_count() * MILLI_PER_CORE, use))
            ends += [end] * len(placements)
        return held, ends

    def _cores_left(self, absent: Collection[int]) -> dict[int, list[int]]:
        """On the absent jobs' nodes, the cores that the others hold: unshared, and shared."""
        left = {
            placement.node: [0, 0] for job in absent for placement in self.occupants[job].placements
        }
        for node, masks in left.items():
            for job, cores in self.on_node[node]:
                if job not in absent:
                    masks[self.occupants[job].request.use is CoreUse.SHARING] |= cores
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
