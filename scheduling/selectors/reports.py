"""Who used what: the stored totals, plus the runs that are not in them yet."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Final, NamedTuple

import orjson
from django.db.models import Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from fairshare.models import USAGE, Association
from fairshare.selectors.standing import current_tree
from live.revisions import per_revision
from people.models import User
from scheduling.algorithms.accounting import Amounts, Spell, by_month_and_model
from scheduling.models import Run, UsageTotal

DIMENSIONS: Final = ("account", "user", "partition", "gpu_model", "month")


class Key(NamedTuple):
    association_id: int
    month: date
    account: str
    user: str
    partition: str
    gpu_model: str


def amounts_of(runs: QuerySet[Run], now: datetime) -> dict[Key, Amounts]:
    totals: dict[Key, Amounts] = defaultdict(Amounts)
    zone = timezone.get_default_timezone()
    for row in runs.annotate(models=Cast("gpu_milli_by_model", TextField())).values_list(
        *("job__association_id", "account", "job__user__username", "job__partition__name"),
        *("started_at", "ended_at", "suspended_at", "suspended_s", "job__submitted_at"),
        *("attempt", "cpus", "models", "idle_gpu_s"),
        named=True,
    ):
        ended = row.ended_at or now
        spell = Spell(
            row.started_at.timestamp(),
            ended.timestamp(),
            row.suspended_s + max(0, (ended - (row.suspended_at or ended)).total_seconds()),
            row.cpus,
            orjson.loads(row.models),
            row.idle_gpu_s,
            (row.started_at - row.job__submitted_at).total_seconds() if row.attempt == 1 else None,
        )
        for month, model, amounts in by_month_and_model(spell, zone):
            key = Key(row[0], month, row[1], row[2], row[3], model)
            totals[key] = totals[key].plus(amounts)
    return totals


def usage_report(
    viewer: User, by: Sequence[str], since: date, until: date
) -> dict[tuple[Any, ...], Amounts]:
    """Of the months from `since` to `until`, and of what the viewer may see."""
    stored = UsageTotal.objects.filter(month__range=(since, until))
    visible = None if viewer.is_admin else _visible_to(viewer)
    if visible is not None:
        stored = stored.filter(association__in=visible)
    seen = set() if visible is None else set(visible.values_list("id", flat=True))
    sums = [Sum(name) for name in Amounts._fields]
    # If runs move into the totals meanwhile, they would be counted twice or not at all.
    while True:
        recent, rows = _recent(), list(stored.values_list(*by).annotate(*sums))
        if recent is _recent():
            break
    totals = defaultdict(Amounts, {row[: len(by)]: Amounts(*row[len(by) :]) for row in rows})
    for key, amounts in recent.items():
        if since <= key.month <= until and (visible is None or key.association_id in seen):
            group = tuple(getattr(key, name) for name in by)
            totals[group] = totals[group].plus(amounts)
    return dict(sorted(totals.items()))


@per_revision(USAGE)
def _recent() -> dict[Key, Amounts]:
    return amounts_of(Run.objects.filter(is_totalled=False), timezone.now())


def _visible_to(viewer: User) -> QuerySet[Association]:
    tree = current_tree()
    below = {key for top in tree.coordinated.get(viewer.username, ()) for key in tree.subtree(top)}
    accounts = [key for key in below if not tree.entries[key].is_user]
    return Association.objects.filter(Q(user=viewer) | Q(parent__in=accounts))
