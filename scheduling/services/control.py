"""What users and admins do to jobs and to the policy."""

from datetime import datetime

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms.lifecycle import Event, State, advance, allows
from scheduling.algorithms.strategies import strategy_named
from scheduling.models import JOBS, POLICY, Job, Policy
from scheduling.selectors.jobs import may_control
from scheduling.services.runs import tell_to_stop


@transaction.atomic
def cancel_job(*, job_id: int, actor: User, now: datetime) -> None:
    job = Job.objects.select_for_update().get(pk=job_id)
    if not may_control(actor, job):
        raise PermissionDenied("Only its owner, their coordinator or an admin may cancel a job.")
    if job.state in (State.CANCELLING, State.CANCELLED):
        return
    if not allows(job.state, Event.CANCEL):
        raise ValidationError({"state": f"Job {job.pk} has already ended: {job.state}."})
    job.state = advance(job.state, Event.CANCEL)
    job.save(update_fields=["state"])
    tell_to_stop(job.pk, by=now)
    job.history.create(at=now, event=Event.CANCEL, state=job.state, cause=f"Cancelled by {actor}.")
    bump(JOBS)


@transaction.atomic
def switch_strategy(*, strategy: str, actor: User) -> None:
    try:
        strategy_named(strategy)
    except LookupError as error:
        raise ValidationError({"strategy": str(error)}) from None
    policy = Policy.current()
    if policy.strategy != strategy:
        audit(actor=actor, subject="policy", summary=f"Strategy {policy.strategy} → {strategy}.")
        policy.strategy = strategy
        policy.save()
        bump(POLICY)
