"""GPU allocation at 130% arrived load, by the protocol of Weng et al. (USENIX ATC '23)."""

from statistics import mean, stdev

from benchmarks.timing import openb_folder
from cluster.formats.nodes_csv import read_nodes
from cluster.formats.text import Source
from lab.formats.openb import read_pods
from lab.replays.fill import fill
from scheduling.algorithms.placement.strategies import STRATEGIES

SEEDS = range(42, 52)
PUBLISHED_FGD = {
    "default": 95.39,
    "gpushare100": 86.90,
    "gpuspec33": 94.55,
    "multigpu50": 97.18,
    "cpu250": 93.41,
}

if __name__ == "__main__":
    folder = openb_folder(__doc__)
    nodes = list(read_nodes(Source.open(folder / "openb_node_list_gpu_node.csv")).values())
    for name, published in PUBLISHED_FGD.items():
        trace = [pod.task for pod in read_pods(Source.open(folder / f"openb_pod_list_{name}.csv"))]
        line = f"{name}: published FGD {published:.2f}"
        for strategy in ("defrag", "bestfit"):
            runs = [fill(nodes, trace, STRATEGIES[strategy], load=1.3, seed=seed) for seed in SEEDS]
            percents = [run.gpu_allocation_percent for run in runs]
            line += f", {strategy} {mean(percents):.2f} (sd {stdev(percents):.2f})"
        print(line, flush=True)
