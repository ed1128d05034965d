"""Changing the time limit of a job that runs."""

import time
from datetime import datetime
from typing import Final, NamedTuple

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from people.models import User
from scheduling.algorithms import wording
from scheduling.algorithms.extension import Delay, objections_to
from scheduling.models import Job, Run
from scheduling.selectors.logs import folder_of
from scheduling.selectors.snapshot import take_snapshot
from scheduling.services.jobs.changes import (
    Changes,
    check_may_change,
    check_still_as_read,
    limit_in_words,
    note_change,
)

# Any closer to its end, a run might be stopped before its engine hears of the change.
MARGIN_S: Final = 1
ARRIVAL_WAIT_S: Final = 5
POLL_S: Final = 0.02


class LimitChange(NamedTuple):
    """What a new limit for a running job would do, or has done."""

    time_limit_s: int
    delayed: list[Delay]
    warnings: list[str]


def try_limit(job: Job, changes: Changes, *, actor: User, now: datetime) -> LimitChange:
    """Check a new limit, and store nothing. Only an admin may pass a limit or delay a job."""
    check_may_change(job, actor)
    if changes.keys() != {"time_limit_s"} or not (limit_s := changes["time_limit_s"]):
        cause = f"Job {job.label} has started, so all that it can be given is a new time limit."
        raise ValidationError({"state": cause})
    _check_run_can_follow(job, limit_s, now)
    snapshot = take_snapshot(now)
    if not (run := next((run for run in snapshot.running if run.job == job.pk), None)):
        raise ValidationError({"state": f"Job {job.label} has just stopped."})
    objections = objections_to(snapshot, run, limit_s)
    warnings = [*objections.breaches, *_describe_delays(objections.delays)]
    if warnings and not actor.is_admin:
        raise ValidationError({"time_limit_s": [*warnings, "Only an admin can extend it so far."]})
    return LimitChange(limit_s, objections.delays, warnings)


def change_limit(job: Job, changes: Changes, *, actor: User, now: datetime) -> LimitChange:
    """Give a running job a new limit. Return once that would outlast a crash of the server."""
    change, run = try_limit(job, changes, actor=actor, now=now), job.runs.latest("id")
    limit_s = change.time_limit_s
    if limit_s == job.time_limit_s:
        return change
    if run.abilities.has_own_scheduler and limit_s > (job.time_limit_s or limit_s):
        import_string(settings.RAISE_LIMIT_IN_SLURM)(run.pk, limit_s)
    with transaction.atomic():
        check_still_as_read(job)
        _check_run_can_follow(job, limit_s, timezone.now())
        Job.objects.filter(pk=job.pk).update(time_limit_s=limit_s)
        difference = f"time limit {limit_in_words(job.time_limit_s)} → {limit_in_words(limit_s)}"
        note_change(job, [difference], actor, now)
    if run.abilities.runs_commands and not _has_arrived(run, limit_s):
        change.warnings.append(
            "The new limit is stored, but holds only once the scheduler has passed it on."
        )
    return change


def _check_run_can_follow(job: Job, limit_s: int, now: datetime) -> None:
    run = job.runs.latest("id")
    ran_s = run.active_s(now)
    if run.has_fixed_limit:
        cause = "An earlier release of Sharewood started it, and its limit cannot be changed."
    elif job.time_limit_s and ran_s > job.time_limit_s - MARGIN_S:
        cause = "It has just reached its time limit."
    elif limit_s <= ran_s:
        cause = f"It has already run for {wording.duration(ran_s)}. To stop it now, cancel it."
    else:
        return
    raise ValidationError({"time_limit_s": cause})


def _describe_delays(delays: list[Delay]) -> list[str]:
    """Return a sentence that names the delayed jobs and their owners, if there are any."""
    jobs = Job.objects.select_related("user").in_bulk([delay.job for delay in delays])

    def describe(delay: Delay) -> str:
        job, later = jobs[delay.job], delay.would_start_at
        amount = f"by {wording.duration(later - delay.starts_at)}" if later else "indefinitely"
        return f"job {job.label} of {job.user} {amount}"

    return [f"It would delay {wording.first_few(list(map(describe, delays)))}."] if delays else []


def _has_arrived(run: Run, limit_s: int) -> bool:
    """Wait a little for the engine to write the limit where the run's watcher reads it."""
    folder, deadline = folder_of(run), time.monotonic() + ARRIVAL_WAIT_S
    while folder.read_limit() != limit_s:
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True
