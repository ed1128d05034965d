"""Why a job that found no room has to wait."""

from typing import Final

import numpy as np

from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU, Mask
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms import wording
from scheduling.algorithms.admission import why_never
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.jobs.tasks import Shape, TaskGroup
from scheduling.algorithms.jobs.waiting import Reason
from scheduling.algorithms.limits import AppliedLimit, in_words
from scheduling.algorithms.placement.strategies.base import Strategy, constrain
from scheduling.algorithms.preemption.pins import Pin
from scheduling.algorithms.requests import PlacementRequest
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.cores import count_by_node

NEXT_CYCLE: Final = Reason("next_cycle", "Waiting for the scheduler's next cycle.")
BEHIND: Final = Reason("behind", "A job ahead of it waits for room, and backfill is off.")
SEARCHING: Final = Reason("searching", "It has room, and a search is choosing its best nodes.")
PREEMPTING: Final = Reason("preempting", "It starts once the jobs that it preempts have stopped.")


def no_special_node(pin: Pin) -> Reason:
    return Reason("pin", f"{pin.lacks_node}.")


def special_node_full(node: str) -> Reason:
    return Reason("pin", f"It is pinned to {node}, which other pinned jobs leave too little of.")


def rest_has_no_room(node: str) -> Reason:
    return Reason("pin", f"It is pinned to {node}, but not all of its tasks would find room yet.")


def making_room(node: str) -> Reason:
    return Reason("evicting", f"It is pinned to {node}, and starts once other jobs have stopped.")


def no_class(kind: str) -> Reason:
    return Reason("cannot_run", f"Cannot run now: no {kind} class has the nodes that it needs.")


def at_limit(applied: AppliedLimit, used: int) -> Reason:
    return Reason(
        "limit", f"{applied}; {in_words(applied.limit.measure, used)} count towards that now."
    )


class Explainer:
    def __init__(self, state: ClusterState, placer: Strategy, withheld: Mask) -> None:
        self.state, self.placer, self.withheld = state, placer, withheld
        self.idle = Capacity(state.inventory)

    def why_waiting(self, request: PlacementRequest, within: Mask) -> Reason:
        """`request` has no duration, so that it asks only about this moment."""
        state, room = self.state, self.state.room(request)
        if candidate := state.place(request, self.placer, room, 0):
            return self._why_held_back([placement.node for placement in candidate.placements])
        if request.use is CoreUse.SHARING and np.any(request.constrained.allowed):
            taken = [
                count_by_node(state.inventory, cores)
                for cores, _ in state.shared_cores.choices(request, 0, ())
            ]
            in_best_row = state.all_cpu_milli - np.min(taken, axis=0) * MILLI_PER_CORE
            room = room.with_cpu(np.minimum(room.cpu_milli, in_best_row))
        partition = state.snapshot.partitions[request.partition].name
        reason = _why_no_room(room, self.idle, request.shape, partition, within, self.withheld)
        if reason.code not in ("cores_busy", "no_room"):
            return reason
        return reason._replace(text=reason.text + self._about_sharing(request))

    def _why_held_back(self, nodes: list[int]) -> Reason:
        snapshot = self.state.snapshot
        for window in snapshot.maintenance:
            if (
                window.nodes[nodes].any()
                and snapshot.offset_ms(window.starts_at)
                <= self.state.timeline.first_booking[nodes].min()
            ):
                when = (
                    "are closed"
                    if window.starts_at <= snapshot.now
                    else "would close before its limit"
                )
                return Reason(
                    "maintenance", f"Nodes that have room {when} for maintenance: {window.reason}."
                )
        return Reason("reserved", "There is room now, but it would delay a job that is ahead.")

    def _about_sharing(self, request: PlacementRequest) -> str:
        nodes = request.nodes
        if request.use is CoreUse.WHOLE_NODES:
            return " It takes whole nodes, so only idle ones count."
        if request.use is CoreUse.SHARING:
            return " Its cores must all come from one row, on nodes where every job shares."
        if self.state.sharers[nodes].any():
            return " Nodes on which jobs share cores do not count, as it does not."
        return ""


def _why_no_room(
    free: Capacity, idle: Capacity, shape: Shape, partition: str, within: Mask, withheld: Mask
) -> Reason:
    inventory = free.inventory
    constrained = constrain(inventory, shape, within)
    for group, allowed in zip(*constrained, strict=True):
        room_if_idle = idle.room(group) * allowed
        up = (room_if_idle > 0) & inventory.is_up
        able, room = up & ~withheld, free.room(group)
        if room_if_idle.sum() < group.size:
            return Reason("cannot_run", f"Cannot run now: it {why_never(idle, shape, partition)}.")
        if room_if_idle[up].sum() < group.size:
            down = wording.counted(int(((room_if_idle > 0) & ~up).sum()), "node")
            return Reason("nodes_down", f"{_wants(group)} It waits for {down}, down or drained.")
        if room[able].sum() >= group.size:
            continue
        if room[up].sum() >= group.size or room_if_idle[able].sum() < group.size:
            names = wording.listed([inventory.names[node] for node in (up & withheld).nonzero()[0]])
            return Reason("withheld", f"{_wants(group)} Pinned jobs have {names} to themselves.")
        if room[able].any():
            return Reason("no_room", f"{_wants(group)} There is room for {room[able].sum()} now.")
        return _why_none_fits(free, group, able)
    return Reason("no_room", "Each group of its tasks has room now, but not all of them at once.")


def _why_none_fits(free: Capacity, task: TaskGroup, able: Mask) -> Reason:
    wants = _wants(task)
    with_gpus = able & (free.gpu_room(task) > 0)
    if not with_gpus.any():
        nodes = wording.counted(int(able.sum()), "node")
        if task.shares_gpu:
            suitable = free.usable_gpus(task._replace(gpu_milli=1))
            most = f"of any GPU is {(free.gpu_milli * suitable)[able].max() / WHOLE_GPU:g}"
        else:
            most = f"on any is {free.usable_gpus(task)[able].sum(axis=1).max()}"
        text = f"{_wants(task, wording.gpus(task))} {nodes} could run it; the most free {most}."
        return Reason("gpus_busy", text)

    where = "Where its GPUs are free, the" if task.gpus else "The"
    with_cores = with_gpus & (free.cpu_milli >= task.cpu_milli)
    if not with_cores.any():
        most = wording.counted(
            int(free.cpu_milli[with_gpus].max(initial=0)) // MILLI_PER_CORE, "core"
        )
        return Reason("cores_busy", f"{wants} {where} most free on a node is {most}.")
    most = wording.memory(int(free.memory_mib[with_cores].max(initial=0)))
    return Reason("memory_busy", f"{wants} Where the rest is free, the most memory is {most}.")


def _wants(task: TaskGroup, what: str = "") -> str:
    what = what or wording.needs(task)
    if task.size > 1:
        return f"Needs {task.size} {task.role} tasks of {what} each."
    return f"Needs {what}." if task.shares_gpu else f"Needs {what} on one node."
