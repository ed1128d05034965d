"""Suspending and resuming runs: for time slices, and for the jobs that preempt them."""

from datetime import datetime

from django.db import transaction

from live.revisions import bump
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.lifecycle import Event, allows
from scheduling.algorithms.jobs.tasks import RunningJob
from scheduling.algorithms.rows.membership import pauses
from scheduling.algorithms.rows.time_slices import SliceState
from scheduling.models import RUNS, PartitionRows, QueuePolicy, Run
from scheduling.selectors.load import current_load
from scheduling.services.jobs.charging import charge_runs
from scheduling.services.jobs.history import record_transitions


@transaction.atomic
def update_suspensions(now: datetime) -> list[float]:
    """Returns when each partition's slice ends."""
    load, stored = current_load(), PartitionRows.objects.in_bulk()
    before = {key: SliceState(*rows.turns) for key, rows in stored.items()}
    slice_s = QueuePolicy.current().turn_s
    turns, displaced, switching = pauses(
        load.cluster.inventory, load.runs, before, now.timestamp(), slice_s
    )
    for key, own in turns.items():
        if own != before[key]:
            PartitionRows.objects.filter(pk=key).update(turns=own)
    if switching:
        # Their rates are about to change.
        charge_runs(now)
        _switch(switching, displaced, now)
    live = {run.job for run in load.runs}
    for run in load.runs:
        if run.stop_by is None and not live.issuperset(run.displaced_by):
            Run.objects.filter(id=run.id).update(displaced_by=sorted(live & {*run.displaced_by}))
            bump(RUNS)
    return [own.ends_at for own in turns.values() if own.ends_at]


def _switch(runs: list[RunningJob], displaced: set[int], now: datetime) -> None:
    stored = Run.objects.filter(id__in=[run.id for run in runs])
    states, transitions = dict(stored.values_list("job_id", "job__state")), []
    for run in runs:
        event = Event.SUSPEND if run.suspended_at is None else Event.RESUME
        if not allows(states[run.job], event):
            continue
        Run.objects.filter(id=run.id).update(
            suspended_at=now if event is Event.SUSPEND else None,
            suspended_s=now.timestamp() - run.started_at - run.active_s(now.timestamp()),
        )
        transitions.append((run.job, states[run.job], event, now, _cause(run, displaced)))
    record_transitions(transitions)


def _cause(run: RunningJob, displaced: set[int]) -> str:
    """Of all its turns, only the first is worth a line of history."""
    if run.job in displaced:
        return f"Preempted by job {wording.listed(list(map(str, run.displaced_by)))}."
    if run.displaced_by:
        return "The jobs that preempted it have ended."
    if run.suspended_at is None and not run.suspended_s:
        return "It takes turns on its cores with other jobs. Later turns are not listed here."
    return ""
