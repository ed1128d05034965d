"""What a run is charged for each second."""

from collections.abc import Sequence
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from fairshare.algorithms.usage import Billing
from scheduling.algorithms.jobs.tasks import Totals


class Rates(NamedTuple):
    """A run's cores and GPUs, and its charge for each second running or suspended."""

    cpus: int
    gpu_milli: int
    billing_rate: float
    suspended_rate: float


def billing_for(
    inventory: Inventory, partition: str, weights: Sequence[float | None] = ()
) -> Billing:
    """Return the partition's billing weights. If none is set, bill its GPUs, or else its cores."""
    if any(weight is not None for weight in weights):
        return Billing(*(weight or 0 for weight in weights))
    has_gpus = inventory.gpus[inventory.in_partition(partition)].any()
    return Billing(per_gpu=1) if has_gpus else Billing(per_core=1)


def rates_of(allocated: Totals, billing: Billing) -> Rates:
    """Price what a run holds. While it is suspended, it pays for all but its cores."""
    cpus, memory_mib, gpu_milli = allocated
    return Rates(
        cpus=cpus,
        gpu_milli=gpu_milli,
        billing_rate=billing.rate(cpus, memory_mib, gpu_milli),
        suspended_rate=billing.rate(0, memory_mib, gpu_milli),
    )
