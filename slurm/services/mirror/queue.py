"""One reading of squeue, and what follows from it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import F, Max, Min, Sum

from cluster.engines.protocol import Outcome
from cluster.formats.slurm.nodes import SlurmNode
from cluster.models import SLURM, EngineName, SlurmLink
from live.revisions import bump
from scheduling.algorithms.jobs.arrays import outcome_of
from scheduling.algorithms.jobs.lifecycle import LIVE, State, advance
from scheduling.models import JOBS, RUNS, Allocation, Job, Run, SlurmQueue
from slurm.engine.engine import tag_prefix
from slurm.formats.jobs import SlurmJob
from slurm.formats.translation import placements_of
from slurm.services.mirror.jobs import HIDDEN, JobMirror, StateReport, digest_of, record_reports


def live_in_slurm() -> dict[str, tuple[int, int]]:
    """By Slurm's id: the job's own, and the digest of its last record."""
    jobs = Job.objects.filter(state__in=LIVE, kind=Job.Kind.PLAIN).exclude(slurm_id="")
    return {key: (job, own) for key, job, own in jobs.values_list("slurm_id", "id", "slurm_digest")}


@transaction.atomic
def store_squeue(
    link: SlurmLink,
    nodes: Mapping[str, SlurmNode],
    queued: Sequence[SlurmJob],
    history: Sequence[SlurmJob],
    forgotten: Collection[str],
    now: datetime,
) -> None:
    """`forgotten` are live here, but certainly known to neither Slurm's queue nor its history."""
    prefix, mirror = tag_prefix(link.site), JobMirror(link, nodes, now)
    theirs = [record for record in queued if not record.comment.startswith(prefix)]
    _follow_own_runs([record for record in queued if record.comment.startswith(prefix)], nodes)
    mirror.follow(history, {record.id for record in theirs if not record.ended_at})
    live = live_in_slurm()
    mirror.follow([own for own in theirs if live.get(own.id, (0, None))[1] != digest_of(own)])
    live = live_in_slurm()
    for job in Job.objects.filter(id__in=[live[key][0] for key in forgotten if key in live]):
        _forget(job, mirror, now)
    for parent in Job.objects.filter(id__in=mirror.parents):
        _sum_up(parent, now)
    _store_waits(theirs)


@transaction.atomic
def store_history(
    link: SlurmLink,
    nodes: Mapping[str, SlurmNode],
    ended: Sequence[SlurmJob],
    live: Sequence[SlurmJob],
    now: datetime,
) -> None:
    mirror = JobMirror(link, nodes, now)
    mirror.follow(ended, {record.id for record in live})
    for parent in Job.objects.filter(id__in=mirror.parents):
        _sum_up(parent, now)
    if ended:
        _store_waits(live)


def _store_waits(queued: Sequence[SlurmJob]) -> None:
    told = {
        own.id: (own.priority, own.reason or "None", own.expected_at, own.dependency)
        for own in queued
    }
    waiting = Job.objects.filter(state=State.PENDING, kind=Job.Kind.PLAIN).exclude(slurm_id="")
    SlurmQueue(
        waits=[(job, *told.get(key, ())) for job, key in waiting.values_list("id", "slurm_id")]
    ).save()
    bump(SLURM)


@transaction.atomic
def hide_names(hides: bool) -> None:
    jobs = Job.objects.exclude(slurm_id="")
    if hides:
        jobs.filter(private_name="").update(private_name=F("name"), name=HIDDEN)
    else:
        jobs.exclude(private_name="").update(name=F("private_name"), private_name="")
    bump(JOBS, RUNS)


def _follow_own_runs(records: Sequence[SlurmJob], nodes: Mapping[str, SlurmNode]) -> None:
    """Slurm picks the cores and GPUs on a node, which may not be those that were planned."""
    live = Run.objects.filter(ended_at=None, engine=EngineName.SLURM).in_bulk()
    for record in records:
        key = record.comment.rpartition("-")[2]
        if not (run := key.isdecimal() and record.holdings and live.get(int(key))):
            continue
        Run.objects.filter(pk=run.pk).update(engine_id=record.id)
        tasks = defaultdict(list)
        for task in run.allocations.all():
            tasks[task.node_name].append(task)
        for place in placements_of(record, nodes):
            _deal(tasks[place.node], "cores", place.cores)
            _deal(tasks[place.node], "gpus", place.gpus)


def _deal(tasks: Sequence[Allocation], field: str, real: Sequence[int]) -> None:
    planned, rest = [own for task in tasks for own in getattr(task, field)], list(real)
    if len(real) < len(planned) or set(planned) <= set(real):
        return
    for task in tasks:
        count = len(getattr(task, field))
        Allocation.objects.filter(pk=task.pk).update(**{field: rest[:count]})
        del rest[:count]
    bump(RUNS)


def _forget(job: Job, mirror: JobMirror, now: datetime) -> None:
    mirror.parents.update([job.parent_id] if job.parent_id else [])
    bump(JOBS, RUNS)
    if job.array:
        # The last of an array's elements has become a job of its own.
        job.delete()
        return
    for run in job.runs.filter(ended_at=None):
        mirror.end(run, now, Outcome.LOST)
    cause = "Slurm no longer knows it, so how it ended is not known."
    record_reports([StateReport(job, State.FAILED, now, cause, Outcome.LOST)])


def _sum_up(parent: Job, now: datetime) -> None:
    tally = Counter(
        dict(parent.members.order_by().values_list("state").annotate(Sum("unfinished")))
    )
    ends = parent.members.aggregate(Min("index"), Max("index")).values()
    rests = parent.members.exclude(array="").values_list("array", flat=True)
    numbers = [int(own) for rest in rests for own in re.findall("(?<![:%0-9])[0-9]+", rest)]
    numbers += [own for own in ends if own is not None]
    unfinished = sum(tally[state] for state in LIVE)
    outcome = outcome_of(tally)
    if outcome is None:
        state = State.PENDING if tally[State.PENDING] == tally.total() else State.RUNNING
    else:
        # Slurm does not say that an array was cancelled. It shows only in the elements' ends.
        was_cancelled = {*+tally} - {State.COMPLETED} == {State.CANCELLED}
        state = advance(State.CANCELLING if was_cancelled else State.RUNNING, outcome)
    record_reports([StateReport(parent, state, now, "As its elements stand.", outcome)])
    span = f"{min(numbers, default=0)}-{max(numbers, default=0)}"
    Job.objects.filter(pk=parent.pk).update(tally=tally, unfinished=unfinished, array=span)
