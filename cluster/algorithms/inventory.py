"""What the cluster is made of: plain node descriptions, and the same as arrays."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

WHOLE_GPU: Final = 1000
MILLI_PER_CORE: Final = 1000

MAX_CPUS: Final = 8192
MAX_GPUS: Final = 128
MAX_MEMORY_MIB: Final = 2**30

# A GPU whose memory nobody has stated never turns a task away.
UNKNOWN_GPU_MEMORY_MIB: Final = 2**50


@dataclass(frozen=True, slots=True)
class GpuSpec:
    index: int
    model: str = ""
    memory_mib: int | None = None
    uuid: str = ""
    fault_rate: float = 0


@dataclass(frozen=True, slots=True)
class HostFacts:
    """The facts that decide how a machine rounds, and how fast it is."""

    os: str = ""
    cpu_vendor: str = ""
    cpu_model: str = ""
    cpu_arch: str = ""
    gpu_arch: str = ""
    driver: str = ""
    flops: float | None = None


@dataclass(frozen=True, slots=True)
class NodeSpec:
    name: str
    cpus: int
    memory_mib: int
    gpus: tuple[GpuSpec, ...] = ()
    rack: str = ""
    domain: str = ""
    labels: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    is_up: bool = True
    facts: HostFacts = field(default_factory=HostFacts)
    fault_rate: float = 0


class Inventory:
    """Nodes as arrays. GPU arrays are [node, bay], with unused bays marked absent."""

    def __init__(self, nodes: Sequence[NodeSpec]) -> None:
        self.nodes = tuple(nodes)
        self.names = [node.name for node in nodes]
        self.position = {name: position for position, name in enumerate(self.names)}
        self.cpus = np.array([node.cpus for node in nodes], dtype=np.int64)
        self.memory_mib = np.array([node.memory_mib for node in nodes], dtype=np.int64)
        self.is_up = np.array([node.is_up for node in nodes], dtype=bool)
        self.domain = _numbered(node.domain for node in nodes)
        self.rack = _numbered((node.domain, node.rack) for node in nodes)

        self.gpus = np.array([len(node.gpus) for node in nodes], dtype=np.int64)
        self.has_gpu = np.arange(self.gpus.max(initial=1)) < self.gpus[:, None]
        gpus = [gpu for node in nodes for gpu in node.gpus]
        self.models = list(dict.fromkeys(gpu.model for gpu in gpus))
        self.gpu_model = np.full(self.has_gpu.shape, -1)
        self.gpu_model[self.has_gpu] = _numbered(gpu.model for gpu in gpus)
        self.gpu_memory_mib = np.zeros(self.has_gpu.shape, dtype=np.int64)
        self.gpu_memory_mib[self.has_gpu] = [
            gpu.memory_mib or UNKNOWN_GPU_MEMORY_MIB for gpu in gpus
        ]

        self._label_masks = self._masks_by_tag([node.labels for node in nodes])
        self._partition_masks = self._masks_by_tag([node.partitions for node in nodes])

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def by_name(self) -> Ints:
        """Return the nodes' positions, in order of name as text."""
        return np.array([self.position[name] for name in sorted(self.names)], dtype=np.int64)

    @cached_property
    def first_core(self) -> list[int]:
        """Return each node's first core, numbered across the cluster, then the number of cores."""
        return [0, *np.cumsum(self.cpus).tolist()]

    def with_label(self, label: str) -> Mask:
        return self._label_masks[label] if label in self._label_masks else self.no_nodes()

    def in_partition(self, partition: str) -> Mask:
        return (
            self._partition_masks[partition]
            if partition in self._partition_masks
            else self.no_nodes()
        )

    def no_nodes(self) -> Mask:
        return np.zeros(len(self), dtype=bool)

    def named(self, names: Iterable[str]) -> Mask:
        """Return a mask of the nodes with these names. Unknown names are ignored."""
        mask = self.no_nodes()
        mask[[self.position[name] for name in names if name in self.position]] = True
        return mask

    def gpus_of(self, models: Sequence[str]) -> Mask:
        """Return a mask of the bays that hold one of these models; with none given, any GPU."""
        if not models:
            return self.has_gpu
        # The extra last entry answers for absent bays, whose model is -1.
        return np.array([*(model in models for model in self.models), False])[self.gpu_model]

    def _masks_by_tag(self, tags_by_node: Sequence[Sequence[str]]) -> dict[str, Mask]:
        masks: dict[str, Mask] = {}
        for position, tags in enumerate(tags_by_node):
            for tag in tags:
                if tag not in masks:
                    masks[tag] = self.no_nodes()
                masks[tag][position] = True
        return masks


def _numbered(values: Iterable[Hashable]) -> Ints:
    """Give each distinct value a number, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)
