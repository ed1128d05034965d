"""Every strategy on the same jobs, so that an admin can choose between them."""

import time
from dataclasses import replace
from datetime import datetime
from typing import Final, NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU
from scheduling.algorithms.jobs.lifecycle import LIVE
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.placement.fragmentation import stranded_in_partitions
from scheduling.algorithms.placement.network import network_cost
from scheduling.algorithms.placement.search import with_search
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.rows.rows import Rows
from scheduling.algorithms.snapshot import Snapshot
from scheduling.selectors.snapshot import backlog_of, take_snapshot, task_mix_by_partition
from scheduling.selectors.what_if import search_deadline

MAX_JOBS_PLACED: Final = 10_000


class Trial(NamedTuple):
    """What one strategy made of the jobs, and the processor time that it took."""

    strategy: str
    jobs: int
    gpus: float
    network_cost: float
    nodes: int
    stranded_gpus: float
    seconds: float


def compare_strategies(now: datetime) -> list[Trial]:
    """Place the running and waiting jobs afresh on the emptied cluster, with each strategy.

    The waiting ones alone would show nothing, as they wait precisely because they do not fit.
    Maintenance is left out too, since a coming window would keep out every strategy's jobs.
    """
    snapshot = take_snapshot(now, backlog=backlog_of(LIVE))
    idle = Capacity(snapshot.capacity.inventory)
    rows = {
        partition: Rows(partition_rows.count) for partition, partition_rows in snapshot.rows.items()
    }
    emptied = replace(
        snapshot,
        capacity=idle,
        running=(),
        rows=rows,
        reservations={},
        maintenance=[],
        policy=replace(snapshot.policy, max_reservations=0),
        max_starts=MAX_JOBS_PLACED,
    )
    return [_try_strategy(emptied, strategy) for strategy in STRATEGIES]


def _try_strategy(snapshot: Snapshot, strategy: str) -> Trial:
    partitions = {
        partition: rules._replace(strategy=strategy)
        for partition, rules in snapshot.partitions.items()
    }
    snapshot = replace(snapshot, partitions=partitions)
    began = time.thread_time()
    plan = plan_cycle(snapshot)
    plan = with_search(snapshot, plan, search_deadline(snapshot.policy))
    seconds = time.thread_time() - began
    inventory, tuning = snapshot.capacity.inventory, snapshot.tuning
    return Trial(
        strategy=strategy,
        jobs=len(plan.starts),
        gpus=sum(totals(start.shape).gpu_milli for start in plan.starts) / WHOLE_GPU,
        network_cost=sum(
            network_cost(inventory, tuning.distances, start.shape, start.placements)
            for start in plan.starts
        ),
        nodes=len({placement.node for start in plan.starts for placement in start.placements}),
        stranded_gpus=stranded_in_partitions(plan.capacity, task_mix_by_partition()).sum()
        / WHOLE_GPU,
        seconds=seconds,
    )
