"""Why a job that found no room has to wait."""

from typing import Final

from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU, Mask
from scheduling.algorithms import wording
from scheduling.algorithms.admission import ask_for, why_never
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.pins import Pin
from scheduling.algorithms.snapshot import Reason
from scheduling.algorithms.tasks import Shape, TaskGroup

NEXT_CYCLE: Final = Reason("next_cycle", "Waiting for the scheduler's next cycle.")
SEARCHING: Final = Reason("searching", "It has room, and a search is choosing its best nodes.")


def no_special_node(pin: Pin) -> Reason:
    return Reason("pin", f"{pin.lacks_node}.")


def special_node_full(node: str) -> Reason:
    return Reason("pin", f"It is pinned to {node}, which other pinned jobs leave too little of.")


def rest_has_no_room(node: str) -> Reason:
    return Reason("pin", f"It is pinned to {node}, but not all of its tasks would find room yet.")


def making_room(node: str) -> Reason:
    return Reason("evicting", f"It is pinned to {node}, and starts once other jobs have stopped.")


def why_waiting(
    free: Capacity, idle: Capacity, shape: Shape, partition: str, withheld: Mask
) -> Reason:
    inventory = free.inventory
    ask = ask_for(inventory, shape, inventory.in_partition(partition))
    for group, allowed in zip(*ask, strict=True):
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
