"""The order in which waiting jobs are considered."""

import numpy as np

from cluster.algorithms.inventory import WHOLE_GPU, Ints
from scheduling.algorithms.snapshot import Queue, Snapshot, WaitingJob
from scheduling.algorithms.tasks import totals


def queue_order(snapshot: Snapshot) -> tuple[Ints, Queue]:
    """By partition tier, then priority, then submission time, then id.

    Returns positions in `snapshot.waiting`, and the jobs' priorities in that order.
    """
    columns = list(zip(*snapshot.waiting, strict=True)) or [()] * len(WaitingJob._fields)
    jobs = dict(zip(WaitingJob._fields, columns, strict=True))
    ids, submitted_at = np.array(jobs["id"], dtype=np.int64), np.array(jobs["submitted_at"])
    partitions = [snapshot.partitions[partition] for partition in jobs["partition"]]
    sizes = _sizes(snapshot)
    highest = max((qos.priority for qos in snapshot.caps.qos.values()), default=0) or 1
    qos_factors = {key: qos.priority / highest for key, qos in snapshot.caps.qos.items()}
    factors = np.array(snapshot.weights) * np.column_stack(
        [
            snapshot.fairshare,
            np.clip((snapshot.now - submitted_at) / snapshot.max_age_s, 0, 1),
            [sizes[shape] for shape in jobs["shape"]],
            [partition.factor for partition in partitions],
            [qos_factors.get(qos, 0) for qos in jobs["qos"]],
        ]
    )
    priority = factors.sum(axis=1) - np.array(jobs["nice"])
    if theirs := snapshot.slurm_waits:
        priority = np.array(
            [
                theirs[key].priority if key in theirs else own
                for key, own in zip(jobs["id"], priority, strict=True)
            ],
            dtype=float,
        )
    tier = np.array([partition.tier for partition in partitions])
    order = np.lexsort((ids, submitted_at, -priority, -tier))
    families = np.array(jobs["family"], dtype=np.int64)
    return order, Queue(ids[order], priority[order], factors[order], families[order])


def _sizes(snapshot: Snapshot) -> dict[int, float]:
    """The larger of a job's part of the cluster's cores and of its GPUs."""
    inventory = snapshot.capacity.inventory
    cpus, gpu_milli = int(inventory.cpus.sum()) or 1, int(inventory.gpus.sum()) * WHOLE_GPU or 1
    asked = {key: totals(shape) for key, shape in snapshot.shapes.items()}
    return {
        key: min(1.0, max(total.cpus / cpus, total.gpu_milli / gpu_milli))
        for key, total in asked.items()
    }
