"""Turning requests into waiting jobs, or refusing them with the cause."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from datetime import datetime

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Sum

from cluster.algorithms.oversubscribe import CoreUse
from cluster.models import NODES
from fairshare.algorithms.limits import Measure
from fairshare.models import TREE
from live.revisions import bump, revision_of
from people.models import User
from scheduling.algorithms.jobs.dependencies import After, why_blocked
from scheduling.algorithms.jobs.lifecycle import LIVE, Event, State
from scheduling.algorithms.limits import AppliedLimit
from scheduling.algorithms.snapshot import Reason
from scheduling.models import (
    JOBS,
    POLICY,
    Dependency,
    Job,
    JobEvent,
    JobShape,
    QueuePolicy,
    Receipt,
)
from scheduling.selectors.rules import current_limits
from scheduling.selectors.what_if import Forecast, forecast
from scheduling.services.jobs.admission import Admission, JobRequest


def submit_job(request: JobRequest, *, user: User, now: datetime, key: str = "") -> Job:
    return submit_jobs([request], user=user, now=now, key=key)[0]


def submit_jobs(
    requests: Sequence[JobRequest], *, user: User, now: datetime, key: str = ""
) -> list[Job]:
    """All of them, or none. A repeat with the same `key` gets the jobs of the first."""
    if not key:
        return _submit(requests, user, now)
    digest = _digest(requests)
    with transaction.atomic():
        if not (receipt := Receipt.objects.filter(user=user, key=key).first()):
            jobs = _submit(requests, user, now)
            ids = [job.pk for job in jobs]
            Receipt.objects.create(user=user, key=key, digest=digest, jobs=ids, at=now)
            return jobs
    jobs = list(Job.objects.filter(id__in=receipt.jobs))
    if receipt.digest != digest or not jobs:
        raise ValidationError({"idempotency_key": "This key was used for another request."})
    return jobs


def _digest(requests: Sequence[JobRequest]) -> str:
    """Hash the requests as release 0.1.0 spelled them, since its receipts outlive an upgrade."""
    spelled = ascii(list(requests)).replace("exec_spec=ExecSpec(", "recipe=Recipe(")
    return hashlib.sha256(spelled.encode()).hexdigest()


def _submit(requests: Sequence[JobRequest], user: User, now: datetime) -> list[Job]:
    for request in requests:
        _states_awaited(request)
    warnings = dict.fromkeys(f"{warning}." for request in requests for warning in request.warnings)
    return submit_all(
        lambda admission: [admission.admit(request, user) for request in requests],
        " ".join([f"Submitted by {user}.", *warnings]),
        now,
        [request.after for request in requests],
    )


def try_job(request: JobRequest, *, user: User, now: datetime) -> Forecast | None:
    """What submitting it would lead to."""
    job = Admission(now).admit(request, user)
    check_submit_limits([job])
    blocked = why_blocked(_states_awaited(request))
    return forecast(job, now, Reason("held", job.hold) if job.hold else blocked)


def resubmit_job(job: Job, *, user: User, now: datetime) -> Job:
    """The same request again, less its dependencies. For a member, that of its whole family."""
    old = job.parent_or_self
    if old.user != user:
        raise PermissionDenied("Only its owner may submit a job again.")
    if old.slurm_id:
        raise ValidationError("It was submitted to Slurm, which has its script.")
    request = JobRequest(
        **{name: getattr(old, name) for name in ("name", "command", "duration_s", "time_limit_s")},
        **{name: getattr(old, name) for name in ("nice", "retries", "replicas", "quorum", "array")},
        tasks=old.shape.groups,
        partition=old.partition.name,
        account=old.association.account,
        qos=old.qos.name if old.qos else None,
        oversubscribe=old.asked_use == CoreUse.SHARING,
        exclusive=old.asked_use == CoreUse.WHOLE_NODES,
        exec_spec=old.exec_spec,
        requeue=old.may_requeue,
        host_class=old.class_type,
    )
    is_element = job.parent and old.array
    return submit_job(
        replace(request, array=str(job.index)) if is_element else request, user=user, now=now
    )


def _states_awaited(request: JobRequest) -> list[tuple[After, str]]:
    if not request.after:
        return []
    others = Job.objects.filter(id__in=[after.job for after in request.after])
    states = dict(others.values_list("id", "state"))
    for after in request.after:
        if after.job not in states:
            raise ValidationError({"dependency": f"There is no job {after.job}."})
    return [(after, states[after.job]) for after in request.after]


def submit_all(
    admit: Callable[[Admission], list[Job]],
    cause: str,
    now: datetime,
    after: Sequence[Sequence[After]] = (),
) -> list[Job]:
    """Fit tests may be slow, so they take the write lock only if the rules change meanwhile."""
    revision = revision_of(NODES, TREE, POLICY)
    jobs = admit(Admission(now))
    with transaction.atomic():
        bump(JOBS)
        if revision != revision_of(NODES, TREE, POLICY):
            jobs = admit(Admission(now))
        check_submit_limits(jobs)
        _store(jobs, cause)
        Dependency.objects.bulk_create(
            Dependency(job=job, condition=condition, on_id=on)
            for job, own in zip(jobs, after, strict=False)
            for condition, on in own
        )
    return jobs


def check_submit_limits(jobs: Sequence[Job]) -> None:
    most = QueuePolicy.current().max_waiting
    for user, more in Counter(job.user_id for job in jobs).items():
        if Job.objects.filter(user=user, parent=None, state=State.PENDING).count() + more > most:
            raise ValidationError(
                f"The limit is {most:,} waiting jobs for each user. An array counts as one."
            )
    limits = current_limits()

    def counting(association: int, qos: int | None) -> list[AppliedLimit]:
        return [
            applied
            for applied in limits.of(association, qos)
            if applied.limit.measure is Measure.SUBMITTED
        ]

    counts: Counter[AppliedLimit] = Counter()
    for job in jobs:
        counts.update(dict.fromkeys(counting(job.association_id, job.qos_id), job.unfinished))
    if counts:
        live = (
            Job.objects.filter(state__in=LIVE, parent=None)
            .order_by()
            .values_list("association", "qos")
        )
        used: Counter[Hashable] = Counter()
        for association, qos, count in live.annotate(Sum("unfinished")):
            used.update({applied.pool: count for applied in counting(association, qos)})
        for applied, more in counts.items():
            if used[applied.pool] + more > applied.limit.most:
                raise ValidationError(
                    f"{applied}, and {used[applied.pool]:,} are waiting or running."
                )


def _store(jobs: Sequence[Job], cause: str) -> None:
    stored: dict[str, JobShape] = {}
    for job in jobs:
        shape = job.shape
        if shape.digest not in stored:
            stored[shape.digest] = shape.stored()
        job.shape = stored[shape.digest]
    Job.objects.bulk_create(jobs)
    JobEvent.objects.bulk_create(
        JobEvent(job=job, at=job.submitted_at, event=Event.SUBMIT, state=State.PENDING, cause=cause)
        for job in jobs
    )
