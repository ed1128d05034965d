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


def this_machine(discovered: DiscoveredGpus) -> NodeSpec:
    vendor, model = _cpu_vendor_and_model()
    usable_cores = (
        psutil.Process().cpu_affinity() if psutil.LINUX else range(psutil.cpu_count() or 1)
    )
    return NodeSpec(
        name=socket.gethostname(),
        cpus=len(usable_cores),
        memory_mib=psutil.virtual_memory().total // 2**20,
        gpus=discovered.gpus,
        # A rack of its own, so that no imported node counts as its neighbour.
        rack=LOCAL_PARTITION,
        domain=LOCAL_PARTITION,
        partitions=(LOCAL_PARTITION,),
        facts=HostFacts(
            os=platform.system(),
            cpu_vendor=vendor,
            cpu_model=model,
            cpu_arch=platform.machine(),
            gpu_arch=discovered.architecture,
            driver=discovered.driver,
        ),
    )


def _cpu_vendor_and_model() -> tuple[str, str]:
    path = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", path.read_text() if psutil.LINUX else "", re.M))
    is_arm = platform.machine() in ("aarch64", "arm64")
    return fields.get("vendor_id", "ARM" if is_arm else ""), fields.get("model name", "")[:MAX_NAME]


def split_into_nodes(
    machine: NodeSpec, *, parts: int, cpus: int, memory_mib: int, gpus: int, gpu_model: str
) -> list[NodeSpec]:
    """Split the machine into equal nodes of the declared size.

    GPU indexes run on from node to node, as they are the machine's own.
    """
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
