"""Charging runs to their associations, and sampling the history that the charts show."""

from collections import defaultdict
from datetime import datetime

import numpy as np
from django.db import transaction

from cluster.algorithms.inventory import WHOLE_GPU
from fairshare.algorithms.usage import accrued
from fairshare.models import Ledger, SharePolicy
from fairshare.services.usage import add_usage, decay_until, sample_standing, thin_out
from scheduling.models import LoadSample, Run
from scheduling.selectors.load import current_load
from scheduling.selectors.snapshot import current_backlog


@transaction.atomic
def charge_runs(now: datetime) -> None:
    decay_until(now)
    ledger = Ledger.current()
    # If the clock stepped back, usage is already decayed to a later moment.
    now = max(now, ledger.decayed_until or now)
    owing = Run.objects.filter(charged_until__isnull=False)
    rows = list(
        owing.values_list("job__association_id", "billing_rate", "charged_until", "ended_at")
    )
    if not rows:
        return
    keys, rates, since, until = zip(*rows, strict=True)
    floor = ledger.reset_at.timestamp() if ledger.reset_at else 0
    amounts = accrued(
        np.array(rates),
        np.array([max(floor, at.timestamp()) for at in since]),
        np.array([max(floor, (at or now).timestamp()) for at in until]),
        now.timestamp(),
        SharePolicy.current().half_life_s,
    )
    totals: dict[int, float] = defaultdict(float)
    for key, amount in zip(keys, amounts.tolist(), strict=True):
        totals[key] += amount
    add_usage(totals)
    owing.filter(ended_at=None).update(charged_until=now)
    owing.filter(ended_at__isnull=False).update(charged_until=None)


def sample_history(now: datetime) -> None:
    sample_standing(now)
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
