"""The order in which waiting jobs are considered."""

from typing import NamedTuple

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU, Floats, Ints
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.plan import Queue
from scheduling.algorithms.policy import SchedulingPolicy
from scheduling.algorithms.snapshot import Snapshot


class PriorityInputs(NamedTuple):
    """What counts towards each job's place, and stays the same while it waits."""

    ids: Ints
    submitted_at: Floats
    size: Floats
    partition: Floats
    qos: Floats
    nice: Ints
    tier: Ints
    families: Ints


def queue_order(snapshot: Snapshot) -> tuple[Ints, Queue]:
    """Returns positions in `snapshot.waiting`, and the jobs' priorities in that order."""
    jobs = priority_inputs(snapshot)
    factors = weighted_factors(jobs, snapshot.fairshare, snapshot.now, snapshot.policy)
    priority = priority_of(jobs, factors)
    for position, key in enumerate(jobs.ids.tolist() if snapshot.slurm_waits else ()):
        if key in snapshot.slurm_waits:
            priority[position] = snapshot.slurm_waits[key].priority
    order = ordered(jobs, priority)
    return order, Queue(jobs.ids[order], priority[order], factors[order], jobs.families[order])


def priority_inputs(snapshot: Snapshot) -> PriorityInputs:
    columns = list(zip(*snapshot.waiting, strict=True)) or [()] * len(WaitingJob._fields)
    jobs = dict(zip(WaitingJob._fields, columns, strict=True))
    partitions = [snapshot.partitions[partition] for partition in jobs["partition"]]
    sizes = _sizes(snapshot)
    highest = max((qos.priority for qos in snapshot.limits.qos.values()), default=0) or 1
    qos_factors = {key: qos.priority / highest for key, qos in snapshot.limits.qos.items()}
    return PriorityInputs(
        ids=np.array(jobs["id"], dtype=np.int64),
        submitted_at=np.array(jobs["submitted_at"], dtype=float),
        size=np.array([sizes[shape] for shape in jobs["shape"]]),
        partition=np.array([partition.factor for partition in partitions]),
        qos=np.array([qos_factors.get(qos, 0) for qos in jobs["qos"]]),
        nice=np.array(jobs["nice"], dtype=np.int64),
        tier=np.array([partition.tier for partition in partitions], dtype=np.int64),
        families=np.array(jobs["parent"], dtype=np.int64),
    )


def weighted_factors(
    jobs: PriorityInputs, fairshare: Floats, now: float, policy: SchedulingPolicy
) -> Floats:
    """[job, factor]."""
    age = np.minimum(np.maximum(now - jobs.submitted_at, 0) / policy.max_age_s, 1)
    return np.array([fairshare, age, jobs.size, jobs.partition, jobs.qos]).T * policy.weights


def priority_of(jobs: PriorityInputs, factors: Floats) -> Floats:
    return factors.sum(axis=1) - jobs.nice


def ordered(jobs: PriorityInputs, priority: Floats) -> Ints:
    """By partition tier, then priority, then submission time, then id."""
    return np.lexsort((jobs.ids, jobs.submitted_at, -priority, -jobs.tier))


def _sizes(snapshot: Snapshot) -> dict[int, float]:
    """The larger of a job's part of the cluster's cores and of its GPUs."""
    inventory = snapshot.capacity.inventory
    cpus, gpu_milli = int(inventory.cpus.sum()) or 1, int(inventory.gpus.sum()) * WHOLE_GPU or 1
    asked = {key: totals(shape) for key, shape in snapshot.shapes.items()}
    return {
        key: min(1.0, max(total.cpus / cpus, total.gpu_milli / gpu_milli))
        for key, total in asked.items()
    }
