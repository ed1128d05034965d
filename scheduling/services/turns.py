"""Suspending and resuming runs: for time slices, and for the jobs that preempt them."""

from datetime import datetime

from django.db import transaction

from cluster.algorithms.oversubscribe import CoreUse
from live.revisions import bump
from scheduling.algorithms import wording
from scheduling.algorithms.lifecycle import Event, allows
from scheduling.algorithms.slicing import Turns, take_turns
from scheduling.algorithms.tasks import RunningJob
from scheduling.models import RUNS, PartitionRows, QueuePolicy, Run
from scheduling.selectors.load import Load, current_load
from scheduling.selectors.rows import members_by_partition
from scheduling.services.charging import charge_runs
from scheduling.services.runs import record_transitions


@transaction.atomic
def pass_turns(now: datetime) -> list[float]:
    """Returns when each partition's slice ends."""
    load = current_load()
    live = {run.job for run in load.runs}
    staying = [run for run in load.runs if run.stop_by is None and not run.is_mirrored]
    displaced = {run.job for run in staying if not live.isdisjoint(run.displaced_by)}
    turns = _next_turns(load, [run for run in staying if run.job not in displaced], now)
    paused = displaced.union(*(set(own.queue) - set(own.active) for own in turns))

    if switching := [
        run for run in staying if (run.suspended_at is not None) != (run.job in paused)
    ]:
        # Their rates are about to change.
        charge_runs(now)
        _switch(switching, displaced, now)
    for run in staying:
        if not live.issuperset(run.displaced_by):
            Run.objects.filter(id=run.id).update(displaced_by=sorted(live & {*run.displaced_by}))
            bump(RUNS)
    return [own.ends_at for own in turns if own.ends_at]


def _next_turns(load: Load, runs: list[RunningJob], now: datetime) -> list[Turns]:
    policy, all_turns = QueuePolicy.current(), []
    sliced = [run for run in runs if run.use is CoreUse.SHARING and policy.slices_time]
    members = members_by_partition(load, sliced)
    for rows in PartitionRows.objects.all():
        cores = {job: member.cores for job, member in members[rows.pk].items()}
        all_turns.append(take_turns(Turns(*rows.turns), cores, now.timestamp(), policy.slice_s))
        if rows.turns != list(all_turns[-1]):
            rows.turns = all_turns[-1]
            rows.save(update_fields=["turns"])
    return all_turns


def _switch(runs: list[RunningJob], displaced: set[int], now: datetime) -> None:
    stored = Run.objects.select_for_update().filter(id__in=[run.id for run in runs])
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
