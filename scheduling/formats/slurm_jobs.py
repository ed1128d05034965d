"""A job of Slurm's, in Sharewood's terms."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Final, NamedTuple

from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.engines.protocol import Outcome
from cluster.formats.slurm_replies.jobs import Holding, Part, SlurmJob
from cluster.formats.slurm_replies.nodes import SlurmNode
from scheduling.algorithms.lifecycle import State
from scheduling.algorithms.tasks import Shape, TaskGroup

ENDINGS: Final = {
    "COMPLETED": (State.COMPLETED, Outcome.SUCCEEDED),
    "TIMEOUT": (State.TIMEOUT, Outcome.TIMED_OUT),
    "DEADLINE": (State.TIMEOUT, Outcome.TIMED_OUT),
    "OUT_OF_MEMORY": (State.FAILED, Outcome.OUT_OF_MEMORY),
    "NODE_FAIL": (State.FAILED, Outcome.LOST),
    **dict.fromkeys(
        ["CANCELLED", "PREEMPTED", "REQUEUED", "REVOKED", "RESIZING"],
        (State.CANCELLED, Outcome.STOPPED),
    ),
}


class Placed(NamedTuple):
    """What it has on one node. History does not say which cores and GPUs those were."""

    node: str
    task: TaskGroup
    cores: Sequence[int] = ()
    gpus: Sequence[int] = ()


def state_of(job: SlurmJob) -> State:
    if job.ended_at:
        return ending_of(job)[0]
    if not job.started_at:
        return State.PENDING
    return State.SUSPENDED if job.state in ("SUSPENDED", "STOPPED") else State.RUNNING


def ending_of(job: SlurmJob) -> tuple[State, Outcome]:
    return ENDINGS.get(job.state, (State.FAILED, Outcome.FAILED))


def asked_shape(job: SlurmJob) -> Shape:
    return tuple(
        _task(
            part, math.ceil(part.cpus / part.nodes), math.ceil(part.gpus.number / part.nodes)
        )._replace(size=part.nodes, one_per_node=part.nodes > 1)
        for part in job.parts
    )


def placed(job: SlurmJob, nodes: Mapping[str, SlurmNode]) -> list[Placed]:
    if job.holdings:
        return [_held(holding, nodes.get(holding.node)) for holding in job.holdings]
    return [
        Placed(
            host,
            _task(
                part,
                _dealt(part.cpus, len(part.hosts), at),
                _dealt(part.gpus.number, len(part.hosts), at),
            ),
        )
        for part in job.parts
        for at, host in enumerate(part.hosts)
    ]


def placed_shape(places: Sequence[Placed]) -> Shape:
    tasks = groupby(place.task for place in places)
    return tuple(task._replace(size=len(list(same))) for task, same in tasks)


def _held(holding: Holding, node: SlurmNode | None) -> Placed:
    per_socket, threads = (node.cores_per_socket, node.cpus_per_core) if node else (0, 1)
    cores = [
        (socket * per_socket + core) * threads + thread
        for socket, core in holding.cores
        for thread in range(threads)
    ]
    task = TaskGroup(
        cpu_milli=len(cores) * MILLI_PER_CORE, memory_mib=holding.memory_mib, gpus=len(holding.gpus)
    )
    return Placed(holding.node, task, sorted(cores), holding.gpus)


def _task(part: Part, cpus: int, gpus: int) -> TaskGroup:
    models = (part.gpus.model,) if part.gpus.model and gpus else ()
    memory_mib = part.memory_mib // part.nodes
    return TaskGroup(
        cpu_milli=cpus * MILLI_PER_CORE, memory_mib=memory_mib, gpus=gpus, gpu_models=models
    )


def _dealt(total: int, hands: int, hand: int) -> int:
    return total // hands + (hand < total % hands)
