"""Every strategy on every recorded instance, and how time and memory grow with the cluster."""

import csv
import json
import tracemalloc
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

from benchmarks.timing import cpu_seconds
from cluster.formats.text import Source
from scheduling.algorithms.placement.network import Distances, placement_cost
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.formats.instance import read_instance

CASES = Path(__file__).parents[1] / "tests/cases/placement"


def solve(document: dict, strategy: str, repeats: int = 1) -> tuple[float | None, float]:
    instance = read_instance(Source(document["name"], json.dumps(document)))
    seconds, result = cpu_seconds(
        lambda: STRATEGIES[strategy](Tuning()).place(instance.capacity, instance.jobs), repeats
    )
    if result is None:
        return None, seconds
    nodes, used = instance.nodes_by_task(result), Counter()
    for task in document["tasks"]:
        used[nodes[task["name"]]] += task["gpus"]
    assert all(used[node["name"]] <= node["gpus_free"] for node in document["nodes"])
    shapes = [constrained.shape for constrained in instance.jobs]
    return placement_cost(
        instance.capacity.inventory, Distances(), shapes, result.placements
    ), seconds


def load(name: str) -> dict:
    return json.loads((CASES / f"{name}.json").read_text())


def quality(reference: dict[str, dict[str, str]]) -> None:
    costs = {name: {s: solve(load(name), s)[0] for s in STRATEGIES} for name in reference}
    for strategy in STRATEGIES:
        ratios = [
            cost[strategy] / float(reference[name]["best_known"])
            for name, cost in costs.items()
            if cost[strategy]
        ]
        print(
            f"{strategy}: places {len(ratios)} of {len(costs)}; cost over best known "
            f"{geometric_mean(ratios):.3f}, at worst {max(ratios):.2f}"
        )
    for name, cost in costs.items():
        yao = float(reference[name]["yao_best_any"] or "inf")
        assert cost["mixed"] <= min(cost["bestfit"], yao) + 0.0001, name


def speed(reference: dict[str, dict[str, str]]) -> None:
    for name in ("21-xl-one", "22-xl-batch"):
        for strategy in ("bestfit", "mixed"):
            _, seconds = solve(load(name), strategy, repeats=3)
            yao_s = float(reference[name][f"yao_{strategy}_cpu_s"])
            print(
                f"{name} {strategy}: {seconds:.3f} s, {yao_s / seconds:.0f} times as fast as "
                f"YAO's {yao_s:.1f} s, which was recorded in another run"
            )


def growth() -> None:
    """The same tasks on the first 500, and on all 5,000, of one instance's nodes."""
    nodes, tasks = load("24-xxl-batch")["nodes"], load("22-xl-batch")["tasks"]
    for strategy in STRATEGIES:
        figures = []
        for count in (500, 5000):
            document = {"name": "growth", "nodes": nodes[:count], "tasks": tasks}
            _, seconds = solve(document, strategy, repeats=2)
            instance = read_instance(Source("growth", json.dumps(document)))
            tracemalloc.start()
            STRATEGIES[strategy](Tuning()).place(instance.capacity, instance.jobs)
            figures.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        (small_s, small_bytes), (large_s, large_bytes) = figures
        print(
            f"{strategy}, 500 to 5,000 nodes: {large_s / small_s:.1f} times the time, "
            f"{large_bytes / small_bytes:.1f} times the memory ({large_bytes / 2**20:.1f} MiB)"
        )


if __name__ == "__main__":
    with (CASES / "reference.csv").open() as file:
        recorded = {row["instance"]: row for row in csv.DictReader(file)}
    quality(recorded)
    speed(recorded)
    growth()
