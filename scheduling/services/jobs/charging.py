"""What runs cost their associations, and what they earn their nodes."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

import numpy as np
from django.db import transaction
from django.db.models import Case, QuerySet, When

from cluster.algorithms.census import CREDIT_PER_FLOP
from cluster.algorithms.inventory import WHOLE_GPU
from cluster.models import Census
from cluster.selectors import current_cluster
from cluster.services.census import grant_credit
from fairshare.algorithms.usage import accrued
from fairshare.models import Ledger, SharePolicy
from fairshare.services.usage import add_gpu_time, add_usage, decay_until
from scheduling.models import Allocation, Run


@transaction.atomic
def charge_runs(now: datetime) -> None:
    decay_until(now)
    ledger = Ledger.current()
    # If the clock stepped back, usage is already decayed to a later moment.
    now = max(now, ledger.decayed_until or now)
    owing = Run.objects.filter(charged_until__isnull=False)
    rate = Case(When(suspended_at=None, then="billing_rate"), default="suspended_rate")
    rows = list(owing.values_list("job__association_id", rate, "charged_until", "ended_at"))
    if not rows:
        return
    keys, rates, since, until = zip(*rows, strict=True)
    floor = ledger.reset_at.timestamp() if ledger.reset_at else 0
    amounts = accrued(
        np.array(rates),
        np.array([max(floor, at.timestamp()) for at in since]),
        np.array(
            [
                max(floor, max(at or now, own).timestamp())
                for own, at in zip(since, until, strict=True)
            ]
        ),
        now.timestamp(),
        SharePolicy.current().half_life_s,
    )
    totals: dict[int, float] = defaultdict(float)
    for key, amount in zip(keys, amounts.tolist(), strict=True):
        totals[key] += amount
    add_usage(totals)
    owing.filter(ended_at=None).update(charged_until=now)
    owing.filter(ended_at__isnull=False).update(charged_until=None)


def spend_gpu_time(ended: Collection[int]) -> None:
    reset_at = Ledger.current().reset_at
    amounts: dict[tuple[int, int | None], float] = defaultdict(float)
    for run in Run.objects.filter(id__in=ended, gpu_milli__gt=0).values_list(
        "job__association_id", "job__qos_id", "gpu_milli", "started_at", "ended_at", named=True
    ):
        since = max(run.started_at, reset_at or run.started_at)
        held_s = max(0, ((run.ended_at or since) - since).total_seconds())
        amounts[run[:2]] += run.gpu_milli * held_s
    add_gpu_time(amounts)


def credit_runs(runs: QuerySet[Run]) -> None:
    """Each node earns by its speed, and by the part of its GPUs or cores that the run held."""
    cluster, usual_flops = current_cluster(), Census.current().mean_flops
    work: dict[int, tuple[float, datetime]] = {}
    latest = None
    for task in Allocation.objects.filter(run__in=runs).select_related("run"):
        run, at = task.run, cluster.inventory.position.get(task.node_name)
        if at is None or run.ended_at is None:
            continue
        node, gpus = cluster.nodes[at], len(cluster.inventory.nodes[at].gpus)
        part = len(task.cores) / node.cpus
        if task.gpus and gpus:
            part = len(task.gpus) * task.gpu_milli / WHOLE_GPU / gpus
        active_s = max(0, run.active_s(run.ended_at))
        credit, began_at = work.get(node.pk, (0, run.started_at))
        credit += part * active_s * (node.flops or usual_flops) * CREDIT_PER_FLOP
        work[node.pk] = credit, min(began_at, run.started_at)
        latest = max(run.ended_at, latest or run.ended_at)
    if latest:
        grant_credit(work, latest)
