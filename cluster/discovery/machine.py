"""This machine, as one node or divided into several."""

import platform
import re
import socket
from dataclasses import replace
from pathlib import Path
from typing import Final

import psutil

from cluster.algorithms.inventory import GpuSpec, HostFacts, NodeSpec
from cluster.algorithms.names import MAX_NAME
from cluster.discovery.nvml import DiscoveredGpus

LOCAL_PARTITION: Final = "local"


def this_machine(found: DiscoveredGpus) -> NodeSpec:
    vendor, model = _processor()
    usable = psutil.Process().cpu_affinity() if psutil.LINUX else range(psutil.cpu_count() or 1)
    return NodeSpec(
        name=socket.gethostname(),
        cpus=len(usable),
        memory_mib=psutil.virtual_memory().total // 2**20,
        gpus=found.gpus,
        # A rack of its own, so that no imported node counts as its neighbour.
        rack=LOCAL_PARTITION,
        domain=LOCAL_PARTITION,
        partitions=(LOCAL_PARTITION,),
        facts=HostFacts(
            platform.system(), vendor, model, platform.machine(), found.architecture, found.driver
        ),
    )


def _processor() -> tuple[str, str]:
    path = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", path.read_text() if psutil.LINUX else "", re.M))
    is_arm = platform.machine() in ("aarch64", "arm64")
    return fields.get("vendor_id", "ARM" * is_arm), fields.get("model name", "")[:MAX_NAME]


def divided(
    machine: NodeSpec, *, parts: int, cpus: int, memory_mib: int, gpus: int, gpu_model: str
) -> list[NodeSpec]:
    """Equal nodes of the declared size. GPU indexes run on, as they are the machine's own."""
    return [
        replace(
            machine,
            name=f"{machine.name}-{part + 1}" if parts > 1 else machine.name,
            cpus=cpus,
            memory_mib=memory_mib,
            gpus=tuple(GpuSpec(part * gpus + bay, gpu_model) for bay in range(gpus)),
        )
        for part in range(parts)
    ]
