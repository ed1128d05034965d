"""Bringing arrays and verified jobs in line with what their members have done."""

from collections import Counter
from datetime import datetime
from typing import Final

from django.db import transaction
from django.db.models import Count

from live.revisions import bump
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.arrays import Array, outcome_of
from scheduling.algorithms.jobs.lifecycle import LIVE, Event, State
from scheduling.models import JOBS, RUNS, Job
from scheduling.services.jobs.members import issue, record
from scheduling.services.jobs.verification import tend_verified

# Keeps the transaction short. The next cycle follows at once.
MAX_TENDED: Final = 100


@transaction.atomic
def tend_families(now: datetime) -> None:
    due = Job.objects.filter(needs_tending=True)
    heads = list(due.select_related("shape", "partition")[:MAX_TENDED])
    if not heads:
        return
    Job.objects.filter(id__in=[head.pk for head in heads]).update(needs_tending=False)
    bump(JOBS if len(heads) == MAX_TENDED else RUNS)
    for head in heads:
        if head.state == State.PENDING and head.members.filter(attempts__gt=0).exists():
            record(
                head,
                Event.START,
                f"Its first {'element' if head.array else 'replica'} started.",
                now,
            )
        if head.array:
            _tend_array(head, now)
        elif head.is_live:
            tend_verified(head, now)


def review_verified_jobs() -> None:
    """After the nodes have changed, a class may no longer hold them."""
    Job.objects.filter(kind=Job.Kind.VERIFIED, state__in=LIVE).update(needs_tending=True)


def _tend_array(head: Job, now: datetime) -> None:
    array = Array.parse(head.array)
    tally = Counter(dict(head.members.order_by().values_list("state").annotate(Count("id"))))
    is_cancelled = head.state in (State.CANCELLING, State.CANCELLED)
    if not is_cancelled:
        issue(head, array.due(tally), now)
    tally[State.CANCELLED if is_cancelled else State.PENDING] += array.size - tally.total()
    tally = +tally
    unfinished = sum(tally[state] for state in LIVE)
    Job.objects.filter(pk=head.pk).update(tally=tally, unfinished=unfinished)
    if head.is_live and (outcome := outcome_of(tally)):
        ends = wording.listed([f"{count:,} {state}" for state, count in sorted(tally.items())])
        record(head, outcome, f"Its elements ended: {ends}.", now)
