"""Storm's recorded passes, against the planner's pinning and the `even` strategy's spreading."""

import json
from dataclasses import replace

import numpy as np
import pytest

from cluster.algorithms.inventory import GpuSpec, Inventory
from cluster.algorithms.oversubscribe import CoreUse
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.jobs.tasks import TaskGroup, TaskPlacement
from scheduling.algorithms.jobs.waiting import WaitingJob
from scheduling.algorithms.placement.storm import Node, Topology, interleaved, spread
from scheduling.algorithms.planner import plan_cycle
from scheduling.algorithms.policy import PartitionRules
from scheduling.algorithms.preemption.pins import Pin, special_node
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.snapshot import Snapshot
from tests.conformance.cases import CASES
from tests.support import node

RECORDED = json.loads((CASES / "even.json").read_text())
PASSES = [
    pytest.param(case, kind == "pin", id=case["id"])
    for kind in ("even", "pin")
    for case in RECORDED[kind]
]
assert PASSES, "even.json holds no case"
PINNED, COMPONENTS, LABEL = "network", ["data-generator", "measure-bolt"], "name=special-supervisor"
ARRIVING = 10**6


def by_port(slots):
    return {
        (slot.rpartition(":")[0], int(slot.rpartition(":")[2])): sorted(held)
        for slot, held in slots.items()
    }


def plan_for_one_component(inventory, pin, occupied, pinned_executors):
    """Plan a pinned job of one GPU.

    A slot is a GPU. An occupied one is a running job with a task on that GPU for each executor,
    and the lower its number, the later that job started.
    """
    capacity, running, pins = Capacity(inventory), [], {ARRIVING: pin}
    ports = [gpu.index for gpu in inventory.nodes[pin.node].gpus]
    for port, (owner, executors) in occupied.items():
        tasks = TaskGroup(size=len(executors), cpu_milli=0, gpus=1, gpu_milli=1)
        placements = [TaskPlacement(pin.node, (ports.index(port),))] * tasks.size
        capacity.take_all([tasks] * tasks.size, placements)
        held = (tasks,), placements, [0] * tasks.size, CoreUse.OWN_CORES
        running.append(RunningJob(-port, port, "", "", 0, "", 0, None, None, *held, started_at=0))
        if owner == PINNED and pinned_executors.intersection(executors):
            pins[port] = pin
    waiting, shapes = [WaitingJob(ARRIVING, 0, 0)], {0: (TaskGroup(gpus=1),)}
    partitions = {0: PartitionRules("batch")}
    plan = plan_cycle(
        Snapshot(0, capacity, waiting, np.ones(1), shapes, partitions, running=running, pins=pins)
    )
    return [ports[start.placements[0].bays[0]] for start in plan.starts], plan.evictions


def pin_with_the_planner(case, assigned, components):
    """Update `assigned`, and return the special node's name, if there is one."""
    inventory = Inventory(
        [
            replace(
                node(one["id"], labels=[f"{k}={v}" for k, v in (one.get("meta") or {}).items()]),
                gpus=tuple(map(GpuSpec, sorted(one["ports"]))),
            )
            for one in case["nodes"]
        ]
    )
    if (special := special_node(inventory, LABEL, "batch")) is None:
        return None
    name, pin = inventory.names[special], Pin("rule", frozenset(), LABEL, False, special)
    for component in components:
        # A second plan follows the eviction that the first calls for.
        while waiting := sorted(set(component).difference(*assigned[PINNED].values())):
            occupied = {
                port: (owner, executors)
                for owner, slots in assigned.items()
                for (host, port), executors in slots.items()
                if host == name
            }
            ports, evictions = plan_for_one_component(
                inventory, pin, occupied, set().union(*components)
            )
            for eviction in evictions:
                del assigned[occupied[eviction.victim][0]][name, eviction.victim]
            assigned[PINNED] |= {(name, port): waiting for port in ports}
            if not evictions:
                break
    return name


@pytest.mark.parametrize(("case", "has_rule"), PASSES)
def test_one_pass_assigns_what_storm_does(case, has_rule):
    nodes = [Node(one["id"], one["ports"]) for one in case["nodes"]]
    workloads = {one["id"]: one for one in case["workloads"]}
    assigned = {key: by_port(one["assigned"]) for key, one in workloads.items()}
    executors = {key: set().union(*one["components"].values()) for key, one in workloads.items()}
    if "slot_order" in case:
        taken = set().union(*assigned.values())
        assert [f"{node}:{slot}" for node, slot in interleaved(nodes, taken)] == case["slot_order"]
    if has_rule and PINNED in workloads:
        components = [workloads[PINNED]["components"].get(name, ()) for name in COMPONENTS]
        if special := pin_with_the_planner(case, assigned, components):
            nodes = [one for one in nodes if one.id != special]
            executors[PINNED].difference_update(*components)

    topologies = [
        Topology(key, one["workers"], executors[key], assigned[key])
        for key, one in workloads.items()
    ]
    assert spread(nodes, topologies) == {
        key: by_port(case["expect"].get(key, {})) for key in workloads
    }
