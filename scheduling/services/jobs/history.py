"""The one writer of a job's state and history."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db import transaction

from cluster.engines.protocol import Outcome
from live.revisions import bump
from scheduling.algorithms.jobs.lifecycle import (
    ENDED,
    Event,
    advance,
)
from scheduling.models import (
    JOBS,
    RUNS,
    Job,
    JobEvent,
)

log = logging.getLogger(__name__)


def record_transitions(
    transitions: Iterable[tuple[int, str, Event | Outcome, datetime, str]],
) -> None:
    """Each is (job id, its state now, what happened, when, the cause in words).

    One without a cause is too routine for the history.
    """
    events = [
        JobEvent(job_id=job_id, at=at, event=event, state=advance(state, event), cause=cause)
        for job_id, state, event, at, cause in transitions
    ]
    by_state = defaultdict(list)
    for event in events:
        by_state[event.state, event.cause if event.state in ENDED else ""].append(event.job_id)
    for (state, cause), ids in by_state.items():
        Job.objects.filter(id__in=ids).exclude(state=state).update(state=state, cause=cause)
    JobEvent.objects.bulk_create(event for event in events if event.cause)
    bump(RUNS)
    transaction.on_commit(lambda: _log(events))
    members = Job.objects.filter(id__in=[event.job_id for event in events], parent__isnull=False)
    if parents := set(members.values_list("parent", flat=True)):
        Job.objects.filter(id__in=parents).update(needs_tending=True)
        bump(JOBS)


def _log(events: Sequence[JobEvent]) -> None:
    for event in events:
        if event.cause:
            log.info("Job %s is %s: %r", event.job_id, event.state, event.cause)
