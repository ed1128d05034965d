"""Nodes, and the changes to them, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from cluster.algorithms.inventory import NodeSpec
from cluster.formats.host_lists import fold_hosts


def describe_gpus(gpus: Iterable[tuple[str, int | None]]) -> str:
    """Count GPUs by their model and memory: “8 × A100 of 81920 MiB”."""
    kinds = Counter((model or "GPU") + (f" of {mib} MiB" if mib else "") for model, mib in gpus)
    return ", ".join(f"{count} × {kind}" for kind, count in kinds.items())


def describe_changes(before: Sequence[NodeSpec], after: Sequence[NodeSpec]) -> list[str]:
    """Return a sentence for each set of nodes that are added or changed alike."""
    old_nodes, names = {node.name: node for node in before}, defaultdict(list)
    for node in after:
        if node.name not in old_nodes:
            parts = [f"{trait} {value}" for trait, value in _traits(node).items() if value]
            names["Add", "; ".join(parts)].append(node.name)
        elif node != old_nodes[node.name]:
            old = _traits(old_nodes[node.name])
            parts = [
                f"{trait} {old[trait] or 'none'} → {value or 'none'}"
                for trait, value in _traits(node).items()
                if value != old[trait]
            ]
            names["Change", "; ".join(parts) or "GPU indexes, order or UUIDs"].append(node.name)
    return [
        f"{verb} {', '.join(fold_hosts(alike))}: {change}."
        for (verb, change), alike in names.items()
    ]


def _traits(node: NodeSpec) -> dict[str, object]:
    return {
        "cores": node.cpus,
        "memory": f"{node.memory_mib} MiB",
        "GPUs": describe_gpus((gpu.model, gpu.memory_mib) for gpu in node.gpus),
        "partitions": ", ".join(node.partitions),
        "labels": ", ".join(node.labels),
        "rack": node.rack,
        "domain": node.domain,
        **asdict(node.facts),
        "fault rate": node.fault_rate,
        "GPU fault rates": ", ".join(str(gpu.fault_rate) for gpu in node.gpus if gpu.fault_rate),
    }
