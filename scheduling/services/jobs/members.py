"""Issuing and cancelling the members of arrays and verified jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from django.db.models import Q, QuerySet

from cluster.engines.protocol import Outcome
from live.revisions import bump
from scheduling.algorithms.jobs.lifecycle import LIVE, Event, State, advance, allows
from scheduling.models import RUNS, Job, JobEvent, Run
from scheduling.services.jobs.history import record_transitions

INHERITED: Final = (
    *("name", "user_id", "association_id", "partition_id", "qos_id", "shape_id", "duration_s"),
    *("time_limit_s", "nice", "asked_use", "submitted_at", "retries", "may_requeue"),
    *("class_type", "class_number"),
)


def issue(parent: Job, indexes: Sequence[int], now: datetime) -> None:
    if not indexes:
        return
    shared = {name: getattr(parent, name) for name in INHERITED}
    members = Job.objects.bulk_create(Job(parent=parent, index=n, **shared) for n in indexes)
    noun = "Element" if parent.array else "Replica"
    JobEvent.objects.bulk_create(
        JobEvent(
            job=job,
            at=now,
            event=Event.SUBMIT,
            state=State.PENDING,
            cause=f"{noun} {job.index} of job {parent.pk}.",
        )
        for job in members
    )
    bump(RUNS)


def cancel_jobs(jobs: QuerySet[Job], cause: str, now: datetime) -> None:
    """The next cycle passes it on to the engines."""
    states = jobs.values_list("id", "state")
    if live := {job: state for job, state in states if allows(state, Event.CANCEL)}:
        Run.objects.filter(job__in=live, ended_at=None).update(stop_by=now)
        record_transitions((job, state, Event.CANCEL, now, cause) for job, state in live.items())


def record(job: Job, event: Event | Outcome, cause: str, now: datetime) -> None:
    record_transitions([(job.pk, job.state, event, now, cause)])
    job.state = advance(job.state, event)


def commit_to_class(job_id: int, number: int) -> None:
    """Of a job, or of a verified job and its replicas that have yet to end."""
    Job.objects.filter(Q(id=job_id) | Q(parent=job_id, state__in=LIVE)).update(class_number=number)
