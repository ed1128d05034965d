"""Issuing and cancelling the members of arrays and verified jobs."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import Q, QuerySet

from live.revisions import bump
from scheduling.algorithms.jobs.lifecycle import LIVE, Event, Transition, allows
from scheduling.models import RUNS, Job, Run
from scheduling.services.jobs.history import record_submissions, record_transitions
from scheduling.services.jobs.requests import MEMBER_FIELDS


def create_members(parent: Job, indexes: Sequence[int], now: datetime) -> None:
    """Add these elements or replicas to the queue."""
    if not indexes:
        return
    inherited = {name: getattr(parent, name) for name in MEMBER_FIELDS}
    members = Job.objects.bulk_create(
        Job(parent=parent, index=index, **inherited) for index in indexes
    )
    noun = "Element" if parent.array else "Replica"
    record_submissions(members, lambda job: f"{noun} {job.index} of job {parent.pk}.", now)
    bump(RUNS)


def cancel_jobs(jobs: QuerySet[Job], cause: str, now: datetime) -> None:
    """Cancel those of the jobs that can be. The next cycle passes it on to the engines."""
    cancellations = [
        Transition(job, state, Event.CANCEL, now.timestamp(), cause)
        for job, state in jobs.values_list("id", "state")
        if allows(state, Event.CANCEL)
    ]
    cancelled = [cancellation.job for cancellation in cancellations]
    Run.objects.filter(job__in=cancelled, ended_at=None).update(stop_by=now)
    record_transitions(cancellations)


def bind_to_host_class(job_id: int, number: int) -> None:
    """Set the host class of a job, or of a verified job and its live replicas. 0 releases it."""
    Job.objects.filter(Q(id=job_id) | Q(parent=job_id, state__in=LIVE)).update(class_number=number)
