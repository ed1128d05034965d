"""This machine, as one node or divided into several."""

import platform
import socket
from dataclasses import replace
from typing import Final

import psutil

from cluster.algorithms.inventory import GpuSpec, HostFacts, NodeSpec

LOCAL_PARTITION: Final = "local"


def this_machine() -> NodeSpec:
    return NodeSpec(
        name=socket.gethostname(),
        cpus=psutil.cpu_count() or 1,
        memory_mib=psutil.virtual_memory().total // 2**20,
        # A rack of its own, so that no imported node counts as its neighbour.
        rack=LOCAL_PARTITION,
        domain=LOCAL_PARTITION,
        partitions=(LOCAL_PARTITION,),
        facts=HostFacts(os=platform.system(), cpu_arch=platform.machine()),
    )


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
