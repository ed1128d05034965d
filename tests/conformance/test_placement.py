"""The instances that are quick to solve. benchmarks/placement.py runs them all."""

import csv
import json
from collections import Counter
from functools import cache
from statistics import geometric_mean

import pytest

from scheduling.algorithms.placement.strategies import STRATEGIES
from tests.conformance.cases import CASES, case_files
from tests.support import sharewood

QUICK_NODES = 200
ALL = {path.stem: json.loads(path.read_text()) for path in case_files("placement/*.json")}
INSTANCES = {name: one for name, one in ALL.items() if len(one["nodes"]) <= QUICK_NODES} or ALL
with (CASES / "placement/reference.csv").open() as file:
    REFERENCE = {row["instance"]: row for row in csv.DictReader(file)}


@cache
def solved(name, strategy):
    path = CASES / f"placement/{name}.json"
    return json.loads(sharewood("place", path, "--strategy", strategy, "--json").stdout)


def cost_by_the_definition(instance, result):
    nodes = {node["name"]: node for node in instance["nodes"]}

    def distance(one, other):
        a, b = (nodes[result[task["name"]]] for task in (one, other))
        return (
            0
            if a is b
            else 40
            if a["domain"] != b["domain"]
            else 4
            if a["rack"] != b["rack"]
            else 1
        )

    tasks = instance["tasks"]
    network = sum(
        server["bandwidth"] * distance(server, worker)
        for server in tasks
        for worker in tasks
        if (server["role"], worker["role"], server["job"]) == ("ps", "worker", worker["job"])
    )
    served = {task["job"] for task in tasks if task["role"] == "ps"}
    network += sum(
        min(one["bandwidth"], other["bandwidth"]) * distance(one, other) / 2
        for one in tasks
        for other in tasks
        if one["job"] == other["job"] and one["job"] not in served
    )
    return network + len({(task["job"], result[task["name"]]) for task in tasks}) / len(tasks)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", INSTANCES)
def test_a_result_is_whole_valid_and_costs_what_it_says(name, strategy):
    instance, result = INSTANCES[name], solved(name, strategy)
    if result["placement"] is None:
        assert (strategy, result["cost"]) == ("even", None), "only spreading may miss a tight fit"
        return
    assert set(result["placement"]) == {task["name"] for task in instance["tasks"]}
    used = Counter()
    for task in instance["tasks"]:
        used[result["placement"][task["name"]]] += task["gpus"]
    assert all(used[node["name"]] <= node["gpus_free"] for node in instance["nodes"])
    assert result["cost"] == pytest.approx(cost_by_the_definition(instance, result["placement"]))


@pytest.mark.parametrize("name", INSTANCES)
def test_mixed_is_never_worse_than_best_fit_or_than_yao(name):
    yao = float(REFERENCE[name]["yao_best_any"] or "inf")
    assert solved(name, "mixed")["cost"] <= min(solved(name, "bestfit")["cost"], yao) + 0.0001


@pytest.mark.parametrize(("strategy", "bar"), [("bestfit", 1.2), ("ga", 2), ("mixed", 1.05)])
def test_costs_are_close_to_the_best_known(strategy, bar):
    ratios = [
        solved(name, strategy)["cost"] / float(REFERENCE[name]["best_known"]) for name in INSTANCES
    ]
    assert geometric_mean(ratios) <= bar
