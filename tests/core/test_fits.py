"""The four fast answers to “does a task fit”, each against one plain reference."""

import random

import numpy as np
from hypothesis import given, settings

from cluster.algorithms.inventory import Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.tasks import TaskPlacement
from scheduling.algorithms.placement.network import Distances
from scheduling.algorithms.placement.strategies.base import ConstrainedShape
from scheduling.algorithms.placement.strategies.batch import Batch
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.resources.timeline import Timeline
from tests.core.clusters import random_nodes, random_shape, seeds

ENOUGH = 12


def bays_that_suit(spec, present, task):
    """`present` has the tasks on the node, each with its bays."""

    def suits(bay, gpu):
        users = [other for other, bays in present if bay in bays]
        memory_mib = sum(other.gpu_memory_mib for other in [task, *users])
        return (
            sum(other.gpu_milli for other in [task, *users]) <= 1000
            and memory_mib <= (gpu.memory_mib or memory_mib)
            and gpu.model in (task.gpu_models or [gpu.model])
        )

    return [bay for bay, gpu in enumerate(spec.gpus) if suits(bay, gpu)]


def fits(spec, present, task):
    tasks = [task, *(other for other, _ in present)]
    return (
        sum(one.cpu_milli for one in tasks) <= spec.cpus * 1000
        and sum(one.memory_mib for one in tasks) <= spec.memory_mib
        and len(bays_that_suit(spec, present, task)) >= task.gpus
    )


def room(spec, present, task):
    present, count = list(present), 0
    while count < ENOUGH and fits(spec, present, task):
        present.append((task, bays_that_suit(spec, present, task)[: task.gpus]))
        count += 1
    return count


class Loaded:
    """Random nodes with random tasks on them, and a task to try."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.nodes = random_nodes(rng, 4)
        self.capacity, self.present = Capacity(Inventory(self.nodes)), [[] for _ in self.nodes]
        for _ in range(rng.randint(0, 14)):
            node, task = rng.randrange(4), random_shape(rng)[0]
            if fits(self.nodes[node], self.present[node], task):
                bays = self.any_bays(node, self.present[node], task)
                self.present[node].append((task, bays))
                self.capacity.take(task, TaskPlacement(node, bays))
        self.task = random_shape(rng)[0]

    def any_bays(self, node, present, task):
        return tuple(self.rng.sample(bays_that_suit(self.nodes[node], present, task), task.gpus))

    def each_node(self, reference):
        return [reference(*node, self.task) for node in zip(self.nodes, self.present, strict=True)]


@settings(max_examples=200)
@given(seeds)
def test_capacity_says_where_one_task_fits(seed):
    cluster = Loaded(seed)
    assert cluster.capacity.fits(cluster.task).tolist() == cluster.each_node(fits)


@settings(max_examples=200)
@given(seeds)
def test_capacity_counts_how_many_fit(seed):
    cluster = Loaded(seed)
    assert cluster.capacity.tasks_that_fit(cluster.task).clip(
        max=ENOUGH
    ).tolist() == cluster.each_node(room)


@settings(max_examples=200)
@given(seeds)
def test_a_batch_accepts_a_layout_on_one_node_only_if_its_tasks_fit(seed):
    cluster = Loaded(seed)
    anywhere = ConstrainedShape((cluster.task,), (np.ones(4, dtype=bool),))
    batch, size = Batch(cluster.capacity, [anywhere], Distances()), cluster.task.size
    assert [batch.is_valid(np.full(size, node)) for node in range(4)] == [
        count >= size for count in cluster.each_node(room)
    ]


@settings(max_examples=200)
@given(seeds)
def test_the_timeline_says_where_one_task_fits_throughout_an_interval(seed):
    cluster = Loaded(seed)
    rng, task = cluster.rng, cluster.task
    stays = [
        (node, other, bays, 0, rng.randint(1, 6))
        for node, present in enumerate(cluster.present)
        for other, bays in present
    ]

    def held(node, other, bays):
        return other, TaskPlacement(node, bays), other.cpu_milli, CoreUse.OWN_CORES

    def present_at(node, moment):
        return [stay[1:3] for stay in stays if stay[0] == node and stay[3] <= moment < stay[4]]

    running, ends = [held(*stay[:3]) for stay in stays], [stay[4] for stay in stays]
    timeline = Timeline(cluster.capacity, np.zeros(4, int), running, ends, with_gpu_memory=True)
    for node, spec in enumerate(cluster.nodes):
        if fits(spec, [], reserved := random_shape(rng)[0]):
            bays, start = cluster.any_bays(node, [], reserved), rng.randint(6, 8)
            stays.append((node, reserved, bays, start, start + 2))
            timeline.book([held(node, reserved, bays)], start, start + 2)
    start = rng.randint(0, 9)
    moments = range(start, start + rng.randint(1, 6))

    def fits_throughout(node, spec):
        loads = [present_at(node, moment) for moment in moments]
        same_bays = set.intersection(*(set(bays_that_suit(spec, load, task)) for load in loads))
        return all(fits(spec, load, task) for load in loads) and len(same_bays) >= task.gpus

    assert timeline.nodes_that_fit(
        task, CoreUse.OWN_CORES, moments.start, moments.stop
    ).tolist() == [fits_throughout(node, spec) for node, spec in enumerate(cluster.nodes)]
