import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from cluster.algorithms.inventory import Inventory
from scheduling.algorithms.admission import why_never
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.limits import QosRules, SiteLimits
from scheduling.algorithms.placement.search import with_search
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.policy import PartitionRules, SchedulingPolicy, Weights
from scheduling.algorithms.resources.capacity import Capacity
from tests.core.clusters import (
    arrays_of,
    assert_valid,
    random_nodes,
    random_shape,
    seeds,
    snapshot_of,
)
from tests.support import node


def final_starts(snapshot):
    plan = plan_cycle(snapshot)
    return plan, with_search(snapshot, plan).starts


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=40)
@given(seed=seeds)
def test_a_plan_is_valid_whole_explained_and_repeatable(strategy, seed):
    rng = random.Random(seed)
    nodes = random_nodes(rng, rng.randint(1, 10))
    shapes = [random_shape(rng) for _ in range(rng.randint(0, 14))]
    snapshot = snapshot_of(nodes, shapes, strategy)
    waiting = [job._replace(partition=rng.randrange(2)) for job in snapshot.waiting]
    snapshot = replace(snapshot, waiting=waiting)
    before = arrays_of(snapshot.capacity)

    plan, starts = final_starts(snapshot)

    assert_valid(nodes, [(shapes[start.job.id], start.placements) for start in starts])
    for start in starts:
        partition = snapshot.partitions[start.job.partition].name
        assert all(
            nodes[at].is_up and partition in nodes[at].partitions for at, _ in start.placements
        )
    assert {s.job.id for s in starts} == {s.job.id for s in plan.starts}
    assert sorted([*plan.waits, *(start.job.id for start in starts)]) == list(range(len(shapes)))
    assert all(len(reason.text.split()) > 4 for reason in plan.waits.values())
    assert "None" not in str([reason.text for reason in plan.waits.values()])
    assert arrays_of(snapshot.capacity) == before
    again, starts_again = final_starts(snapshot)
    assert again.waits == plan.waits
    assert [(s.job, s.placements) for s in starts_again] == [(s.job, s.placements) for s in starts]


def test_jobs_are_taken_by_tier_then_priority_then_submission_then_id():
    waiting = [
        WaitingJob(1, 0, 0, submitted_at=-5),
        WaitingJob(2, 0, 0, submitted_at=-9),
        WaitingJob(3, 0, 0, submitted_at=-9),
        WaitingJob(4, 0, 0),
        WaitingJob(5, 0, 1, nice=10**6),
    ]
    snapshot = snapshot_of(
        [node("a")],
        [(TaskGroup(),)],
        waiting=waiting,
        fairshare=np.array([0.5, 0.5, 0.5, 1, 0]),
        partitions={0: PartitionRules("batch"), 1: PartitionRules("batch", tier=2)},
        policy=SchedulingPolicy(weights=Weights(age=0)),
    )
    assert plan_cycle(snapshot).queue.ids.tolist() == [5, 4, 2, 3, 1]


def test_priority_is_the_weighted_factors_less_nice():
    snapshot = snapshot_of(
        [node("a", gpus=8)],
        [(TaskGroup(gpus=2),)],
        waiting=[WaitingJob(n, 0, 0, -age, nice=7, qos=1) for n, age in enumerate([50, 900])],
        fairshare=np.array([0.75, 0.75]),
        partitions={0: PartitionRules("batch", priority_factor=0.2)},
        policy=SchedulingPolicy(
            weights=Weights(fairshare=1000, age=100, size=40, partition=10, qos=30), max_age_s=100
        ),
        limits=SiteLimits(qos={1: QosRules("low", 1), 2: QosRules("high", 10)}),
    )
    queue = plan_cycle(snapshot).queue
    assert queue.factors.tolist() == [[750, 100, 10, 2, 3], [750, 50, 10, 2, 3]]
    assert queue.priority.tolist() == [858, 808]


@pytest.mark.parametrize(
    ("first", "second", "code", "words"),
    [
        (
            {"gpus": 3},
            {"gpus": 8, "gpu_models": ("A100",)},
            "gpus_busy",
            "most free on a node is 5",
        ),
        (
            {"gpus": 1, "size": 8, "gpu_milli": 700},
            {"gpus": 1, "gpu_milli": 500},
            "gpus_busy",
            "0.3",
        ),
        ({"cpu_milli": 60_000}, {"gpus": 1, "cpu_milli": 8000}, "cores_busy", "is 4 cores"),
        ({"memory_mib": 61440}, {"memory_mib": 8192}, "memory_busy", "is 4 GiB"),
        ({"gpus": 3}, {"gpus": 2, "size": 4}, "no_room", "room for only 2 of its tasks"),
        ({}, {"gpus": 8, "size": 2}, "nodes_down", "It waits for b (down)"),
        ({}, {"gpus": 9}, "cannot_run", "the largest has 8"),
    ],
)
def test_a_waiting_job_is_told_what_it_lacks(first, second, code, words):
    nodes = [node("a"), node("b", is_up=False)]
    reason = plan_cycle(snapshot_of(nodes, [(TaskGroup(**first),), (TaskGroup(**second),)])).waits[
        1
    ]
    assert reason.code == code
    assert words in reason.text


def test_a_cycle_past_its_cap_leaves_the_rest_for_the_next():
    plan = plan_cycle(snapshot_of([node("a")], [(TaskGroup(),)] * 3, max_starts=2))
    assert (len(plan.starts), plan.waits[2].code) == (2, "next_cycle")


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([{"gpus": 16}], "asks for 16 GPUs on one node; the largest has 8"),
        ([{"cpu_milli": 200_000}], "asks for 200 cores on one node; the largest has 128"),
        ([{"memory_mib": 131072}], "128 GiB of memory on one node; the largest has 64 GiB"),
        ([{"gpus": 1, "gpu_memory_mib": 99999}], "the largest GPU has 80 GiB"),
        ([{"gpus": 1, "gpu_models": ("H100",)}], "the models are: A100"),
        ([{"gpus": 1, "cpu_milli": 100_000}], "no node has all of that"),
        ([{"gpus": 3, "size": 3}], "at most 2 fit at once"),
        ([{"labels": ("ib",)}], "label ib, which no node has"),
        ([{"nodes": ("zz",)}], "node zz"),
        ([{"gpus": 5}, {"gpus": 4}], "do not fit partition batch all at once"),
    ],
)
def test_a_job_that_could_never_run_is_given_the_cause(groups, words):
    idle = Capacity(Inventory([node("a", gpu_memory_mib=81920), node("b", gpus=0, cpus=128)]))
    assert words in why_never(idle, tuple(TaskGroup(**group) for group in groups), "batch")


def test_shares_that_fit_only_in_one_arrangement_are_admitted():
    shape = (TaskGroup(size=2, gpus=1, gpu_milli=400), TaskGroup(size=4, gpus=1, gpu_milli=300))
    assert why_never(Capacity(Inventory([node("a", gpus=2)])), shape, "batch") is None
