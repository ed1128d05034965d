"""Which machines round alike on their GPUs, after BOINC's homogeneous redundancy."""

from enum import StrEnum

from cluster.algorithms.inventory import NodeSpec


class ClassType(StrEnum):
    GPU_FINE = "gpu-fine"
    GPU_COARSE = "gpu-coarse"


def classify(node: NodeSpec) -> dict[ClassType, str]:
    """The node's class under each type. A missing fact leaves it unknown under that type."""
    models = {gpu.model for gpu in node.gpus}
    if len(models) != 1:
        return {}
    facts = node.facts
    traits = {
        ClassType.GPU_FINE: (models.pop(), facts.driver, facts.cpu_arch),
        ClassType.GPU_COARSE: (facts.gpu_arch, facts.driver.partition(".")[0], facts.cpu_arch),
    }
    return {kind: " / ".join(parts) for kind, parts in traits.items() if all(parts)}
