"""Who used what: the stored totals, plus the runs that are not in them yet."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any, Final, NamedTuple

import orjson
from django.db.models import Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from fairshare.models import USAGE, Association
from fairshare.selectors.standing import current_tree
from lab.algorithms.accounting import Amounts, RunInterval, by_month_and_model
from live.revisions import per_revision, revision_of
from people.models import User
from scheduling.algorithms.jobs.running import active_seconds
from scheduling.models import PAST_TOTALS, Run, UsageTotal

DIMENSIONS: Final = ("account", "user", "partition", "gpu_model", "month")


class UsageKey(NamedTuple):
    """What one usage total is for: an owner, a month, a partition and a GPU model."""

    association_id: int
    month: date
    account: str
    user: str
    partition: str
    gpu_model: str


class _Query(NamedTuple):
    """A report's dimensions, the names that it is narrowed to, and the associations it may show."""

    by: tuple[str, ...]
    only: tuple[str, ...]
    visible: frozenset[int] | None


Totals = dict[tuple[Any, ...], Amounts]


def amounts_of(runs: QuerySet[Run], now: datetime) -> dict[UsageKey, Amounts]:
    """Add up the runs' usage by key, counting live runs until `now`."""
    totals: dict[UsageKey, Amounts] = {}
    zone = timezone.get_default_timezone()
    # Django's own conversion of these would take longer than all the rest.
    as_text = [
        Cast(name, TextField())
        for name in (
            "started_at",
            "ended_at",
            "suspended_at",
            "job__submitted_at",
            "gpu_milli_by_model",
        )
    ]
    owner_fields = ["job__association_id", "account", "job__user__username", "job__partition__name"]
    for row in runs.values_list(
        *owner_fields, "attempt", "cpus", "suspended_s", "idle_gpu_s", *as_text
    ):
        attempt, cpus, suspended_s, idle_gpu_s, *times, models = row[4:]
        began, ended, suspended, submitted = map(_parse_timestamp, times)
        ended = ended or now.timestamp()
        active_s = active_seconds(began, suspended_s, min(suspended, ended) or None, ended)
        wait_s = began - submitted if attempt == 1 else None
        interval = RunInterval(
            began, ended, active_s, cpus, orjson.loads(models), idle_gpu_s, wait_s
        )
        for month, model, amounts in by_month_and_model(interval, zone):
            key = UsageKey(row[0], month, row[1], row[2], row[3], model)
            totals[key] = totals[key].plus(amounts) if key in totals else amounts
    return totals


def _parse_timestamp(text: str | None) -> float:
    """Parse a stored time, or null as 0. Both databases are asked in UTC, but only one says so."""
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() if text else 0


def usage_report(
    viewer: User, by: Sequence[str], since: date, until: date, only: Sequence[str] = ()
) -> Totals:
    """Return the usage that a viewer may see, grouped `by` some dimensions.

    It covers the months from `since` to `until`. `only` narrows the first dimension to those names.
    """
    visible = None if viewer.is_admin else _visible_to(viewer)
    query, this_month = _Query(tuple(by), tuple(only), visible), timezone.localdate().replace(day=1)
    # If runs move into the totals meanwhile, they would be counted twice or not at all.
    while True:
        recent = _recent_amounts()
        past = _past_totals(
            query, since, min(until, this_month - timedelta(days=1)), revision_of(PAST_TOTALS)
        )
        present = _stored_totals(query, max(since, this_month), until)
        if recent is _recent_amounts():
            break
    totals, group_of = defaultdict(Amounts, past), attrgetter(*by, "month")
    for group, amounts in present.items():
        totals[group] = totals[group].plus(amounts)
    for key, amounts in recent.items():
        if since <= key.month <= until and (visible is None or key.association_id in visible):
            group = group_of(key)[:-1]
            if not only or group[0] in only:
                totals[group] = totals[group].plus(amounts)
    return dict(sorted(totals.items()))


def _stored_totals(query: _Query, since: date, until: date) -> Totals:
    rows = UsageTotal.objects.filter(month__range=(since, until))
    if query.visible is not None:
        rows = rows.filter(association__in=query.visible)
    if query.only:
        rows = rows.filter(**{f"{query.by[0]}__in": query.only})
    sums, width = [Sum(name) for name in Amounts._fields], len(query.by)
    return {
        row[:width]: Amounts(*row[width:]) for row in rows.values_list(*query.by).annotate(*sums)
    }


@lru_cache(maxsize=32)
def _past_totals(query: _Query, since: date, until: date, revision: tuple[int, ...]) -> Totals:
    """Return stored totals from a cache, since months that are over seldom change."""
    return _stored_totals(query, since, until)


@per_revision(USAGE)
def _recent_amounts() -> dict[UsageKey, Amounts]:
    """Add up the runs that are not in the stored totals yet."""
    return amounts_of(Run.objects.filter(is_totalled=False), timezone.now())


def _visible_to(viewer: User) -> frozenset[int]:
    """Return the viewer's associations, and those below the accounts that they coordinate."""
    tree = current_tree()
    below = {key for top in tree.coordinated.get(viewer.username, ()) for key in tree.subtree(top)}
    accounts = [key for key in below if not tree.entries[key].is_user]
    visible = Association.objects.filter(Q(user=viewer) | Q(parent__in=accounts))
    return frozenset(visible.values_list("id", flat=True))
