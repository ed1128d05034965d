"""Turning requests into waiting jobs, or refusing them with the cause."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Final

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Sum

from cluster.models import NODES
from fairshare.algorithms.limits import Measure
from fairshare.models import TREE
from live.revisions import bump, read_consistently, revision_of
from people.models import User
from scheduling.algorithms.jobs.dependencies import After, why_blocked
from scheduling.algorithms.jobs.lifecycle import LIVE, State
from scheduling.algorithms.jobs.waiting import Reason
from scheduling.algorithms.limits import AppliedLimit
from scheduling.models import (
    JOBS,
    POLICY,
    Dependency,
    Job,
    JobShape,
    QueuePolicy,
    Receipt,
)
from scheduling.selectors.rules import current_limits
from scheduling.selectors.what_if import Forecast, forecast
from scheduling.services.jobs.admission import Admission
from scheduling.services.jobs.history import record_submissions
from scheduling.services.jobs.requests import JobRequest, request_of

ADMISSION_RULES: Final = (NODES, TREE, POLICY)
# How the fields that release 0.1.0 lacked are spelled in a request that leaves them out.
ADDED_DEFAULTS: Final = (
    "requeue_on_timeout=0",
    "begin=None",
    "notify=None",
    "excluded_nodes=()",
    "index=None",
    "umask=''",
    "stack_kib=0",
    "own_workers=False",
)


def submit_job(request: JobRequest, *, user: User, now: datetime, key: str = "") -> Job:
    return submit_jobs([request], user=user, now=now, key=key)[0]


def submit_jobs(
    requests: Sequence[JobRequest], *, user: User, now: datetime, key: str = ""
) -> list[Job]:
    """Submit all of them, or none. A repeat with the same `key` gets the jobs of the first."""
    if earlier := _jobs_under_key(key, requests, user):
        return earlier
    for request in requests:
        _dependency_states(request)
    warnings = dict.fromkeys(f"{warning}." for request in requests for warning in request.warnings)
    with admitted(
        lambda admission: [admission.admit(request, user) for request in requests], now
    ) as jobs:
        # The first request may have been under way when this repeat of it came.
        if earlier := _jobs_under_key(key, requests, user):
            return earlier
        store_jobs(jobs, " ".join([f"Submitted by {user}.", *warnings]))
        Dependency.objects.bulk_create(
            Dependency(job=job, condition=condition, on_id=awaited)
            for job, request in zip(jobs, requests, strict=True)
            for condition, awaited in request.after
        )
        if key:
            ids = [job.pk for job in jobs]
            Receipt.objects.create(user=user, key=key, digest=_digest(requests), jobs=ids, at=now)
    return jobs


def _jobs_under_key(key: str, requests: Sequence[JobRequest], user: User) -> list[Job]:
    """Return the jobs that an earlier request with this idempotency key made, if there was one."""
    if not (receipt := key and Receipt.objects.filter(user=user, key=key).first()):
        return []
    jobs = list(Job.objects.filter(id__in=receipt.jobs))
    if receipt.digest != _digest(requests) or not jobs:
        raise ValidationError({"idempotency_key": "This key was used for another request."})
    return jobs


def _digest(requests: Sequence[JobRequest]) -> str:
    """Hash the requests as release 0.1.0 spelled them, since its receipts outlive an upgrade."""
    spelled = ascii(list(requests)).replace("exec_spec=ExecSpec(", "recipe=Recipe(")
    for default in ADDED_DEFAULTS:
        spelled = spelled.replace(f", {default}", "")
    return hashlib.sha256(spelled.encode()).hexdigest()


def try_job(request: JobRequest, *, user: User, now: datetime) -> Forecast | None:
    """Return what submitting the request would lead to, and store nothing."""
    job = read_consistently(lambda: Admission(now).admit(request, user), *ADMISSION_RULES)
    check_submit_limits([job])
    blocked = why_blocked(_dependency_states(request))
    return forecast(job, now, Reason("held", job.hold) if job.hold else blocked)


def resubmit_job(job: Job, *, user: User, now: datetime) -> Job:
    """Submit the job's request again, less its dependencies.

    An array's element is submitted alone, and a replica as its whole verified job.
    """
    original = job.parent_or_self
    if original.user != user:
        raise PermissionDenied("Only its owner may submit a job again.")
    if original.slurm_id:
        raise ValidationError("It was submitted to Slurm, which has its script.")
    request = request_of(original)
    is_element = job.parent and original.array
    return submit_job(
        replace(request, array=str(job.index)) if is_element else request, user=user, now=now
    )


def _dependency_states(request: JobRequest) -> list[tuple[After, str]]:
    """Pair each of the request's dependencies with the state of its job, which must exist."""
    if not request.after:
        return []
    awaited = Job.objects.filter(id__in=[after.job for after in request.after])
    states = dict(awaited.values_list("id", "state"))
    for after in request.after:
        if after.job not in states:
            raise ValidationError({"dependency": f"There is no job {after.job}."})
    return [(after, states[after.job]) for after in request.after]


def submit_all(admit: Callable[[Admission], list[Job]], cause: str, now: datetime) -> list[Job]:
    """Store all the jobs that `admit` makes, or none. `cause` begins their history."""
    with admitted(admit, now) as jobs:
        store_jobs(jobs, cause)
    return jobs


@contextmanager
def admitted(admit: Callable[[Admission], list[Job]], now: datetime) -> Iterator[list[Job]]:
    """Admit jobs, and then open the transaction in which to store them.

    Fit tests may be slow, so they run under the write lock only if the rules change meanwhile.
    """
    revision = revision_of(*ADMISSION_RULES)
    jobs = read_consistently(lambda: admit(Admission(now)), *ADMISSION_RULES)
    with transaction.atomic():
        yield jobs if revision == revision_of(*ADMISSION_RULES) else admit(Admission(now))


def check_submit_limits(jobs: Sequence[Job]) -> None:
    """Refuse the jobs if they would pass the cap on waiting jobs or a limit on submissions."""
    max_waiting = QueuePolicy.current().max_waiting
    for user, added in Counter(job.user_id for job in jobs).items():
        if (
            Job.objects.filter(user=user, parent=None, state=State.PENDING).count() + added
            > max_waiting
        ):
            raise ValidationError(
                f"The limit is {max_waiting:,} waiting jobs for each user. An array counts as one."
            )
    limits = current_limits()

    def submit_limits(association: int, qos: int | None) -> list[AppliedLimit]:
        return [
            applied
            for applied in limits.of(association, qos)
            if applied.limit.measure is Measure.SUBMITTED
        ]

    added_by_limit: Counter[AppliedLimit] = Counter()
    for job in jobs:
        added_by_limit.update(
            dict.fromkeys(submit_limits(job.association_id, job.qos_id), job.unfinished)
        )
    if added_by_limit:
        live = (
            Job.objects.filter(state__in=LIVE, parent=None)
            .order_by()
            .values_list("association", "qos")
        )
        used: Counter[Hashable] = Counter()
        for association, qos, count in live.annotate(Sum("unfinished")):
            used.update({applied.pool: count for applied in submit_limits(association, qos)})
        for applied, added in added_by_limit.items():
            if used[applied.pool] + added > applied.limit.most:
                raise ValidationError(
                    f"{applied}, and {used[applied.pool]:,} are waiting or running."
                )


def store_jobs(jobs: Sequence[Job], cause: str) -> None:
    """Add admitted jobs to the queue, unless that would pass a limit on submissions."""
    check_submit_limits(jobs)
    shapes_by_digest: dict[str, JobShape] = {}
    for job in jobs:
        shape = job.shape
        if shape.digest not in shapes_by_digest:
            shapes_by_digest[shape.digest] = shape.stored()
        job.shape = shapes_by_digest[shape.digest]
    Job.objects.bulk_create(jobs)
    record_submissions(jobs, lambda job: cause)
    bump(JOBS)
