import json

import pytest

from scheduling.algorithms.placement.storm import Node, Rule, Topology, interleaved, schedule
from tests.conformance.cases import CASES

RECORDED = json.loads((CASES / "even.json").read_text())
RULES = {
    "even": None,
    "pin": Rule("network", ["data-generator", "measure-bolt"], "name=special-supervisor"),
}
PASSES = [
    pytest.param(case, RULES[kind], id=case["id"]) for kind in RULES for case in RECORDED[kind]
]
assert PASSES, "even.json holds no case"


def by_port(slots):
    return {
        (slot.rpartition(":")[0], int(slot.rpartition(":")[2])): sorted(held)
        for slot, held in slots.items()
    }


@pytest.mark.parametrize(("case", "rule"), PASSES)
def test_one_pass_assigns_what_storm_does(case, rule):
    nodes = [
        Node(node["id"], node["ports"], [f"{k}={v}" for k, v in (node.get("meta") or {}).items()])
        for node in case["nodes"]
    ]
    workloads = [
        Topology(one["id"], one["workers"], one["components"], by_port(one["assigned"]))
        for one in case["workloads"]
    ]
    expected = {one.id: by_port(case["expect"].get(one.id, {})) for one in workloads}
    assert schedule(nodes, workloads, rule) == expected
    if "slot_order" in case:
        taken = {port for one in workloads for port in one.assigned}
        assert [f"{node}:{slot}" for node, slot in interleaved(nodes, taken)] == case["slot_order"]
