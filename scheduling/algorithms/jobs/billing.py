"""What a run is charged for each second."""

from collections.abc import Sequence
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from fairshare.algorithms.usage import Billing
from scheduling.algorithms.jobs.tasks import totals
from scheduling.algorithms.snapshot import Start


class Rates(NamedTuple):
    cpus: int
    gpu_milli: int
    billing_rate: float
    suspended_rate: float


def billing_for(
    inventory: Inventory, partition: str, weights: Sequence[float | None] = ()
) -> Billing:
    if any(weight is not None for weight in weights):
        return Billing(*(weight or 0 for weight in weights))
    has_gpus = inventory.gpus[inventory.in_partition(partition)].any()
    return Billing(per_gpu=1) if has_gpus else Billing(per_core=1)


def rates_of(start: Start, billing: Billing) -> Rates:
    """A job on whole nodes pays for all of their cores."""
    _, memory_mib, gpu_milli = totals(start.constrained.shape)
    cpus = sum(cores.bit_count() for cores in start.cores)
    return Rates(
        cpus,
        gpu_milli,
        billing.rate(cpus, memory_mib, gpu_milli),
        billing.rate(0, memory_mib, gpu_milli),
    )
