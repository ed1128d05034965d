"""Sampling the load and the ranks, for the charts of their history."""

from datetime import datetime

from cluster.algorithms.inventory import WHOLE_GPU
from fairshare.services.usage import sample_fairshare, thin_out
from scheduling.models import LoadSample
from scheduling.selectors.load import current_load
from scheduling.selectors.snapshot import current_backlog


def sample_history(now: datetime) -> None:
    """Store a sample of the ranks and of the load, and thin out the old ones."""
    sample_fairshare(now)
    load = current_load()
    gpus = int(load.cluster.inventory.gpus.sum())
    LoadSample.objects.create(
        at=now,
        gpus=gpus,
        gpus_used=gpus - load.capacity.gpu_milli.sum() / WHOLE_GPU,
        running=len(load.runs),
        waiting=len(current_backlog().jobs),
    )
    thin_out(LoadSample.objects.all(), now)
