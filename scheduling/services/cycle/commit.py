"""Storing what the planner decided and what the engines reported."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

import numpy as np
from django.db import transaction
from django.db.models import F

from cluster.algorithms.inventory import Inventory
from cluster.engines.protocol import Ending, Outcome
from cluster.models import NODES
from cluster.selectors import current_cluster
from live.arrays import to_blob
from live.revisions import bump, revision_of
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.billing import rates_of
from scheduling.algorithms.jobs.lifecycle import (
    Event,
    State,
    allows,
    runs_again,
)
from scheduling.algorithms.jobs.tasks import gpu_milli_by_model, task_names, tasks_of
from scheduling.algorithms.placement.network import network_cost
from scheduling.algorithms.placement.search import is_searched
from scheduling.algorithms.reasons import SEARCHING
from scheduling.algorithms.resources.cores import cores_in
from scheduling.algorithms.snapshot import Eviction, Plan, Reason, Snapshot, Start
from scheduling.models import (
    QUEUE,
    RUNS,
    Allocation,
    Job,
    LastCycle,
    PartitionRows,
    Run,
)
from scheduling.selectors.rules import partition_billing
from scheduling.services.jobs.charging import credit_runs, spend_gpu_time
from scheduling.services.jobs.history import record_transitions
from scheduling.services.jobs.members import commit_to_class

USUAL_CAUSES: Final = {
    Outcome.SUCCEEDED: "Every task finished.",
    Outcome.FAILED: "It failed.",
    Outcome.TIMED_OUT: "It reached its time limit.",
    Outcome.OUT_OF_MEMORY: "It ran out of memory.",
    Outcome.LOST: "It was lost.",
    Outcome.NOT_STARTED: "It was never started.",
    Outcome.STOPPED: "It was stopped, and its nodes are free again.",
}


@transaction.atomic
def commit_starts(starts: Sequence[Start], snapshot: Snapshot, now: datetime) -> None:
    """Skips what no longer holds: a job cancelled meanwhile, or all of it if nodes changed."""
    inventory = snapshot.capacity.inventory
    cluster = current_cluster()
    if not starts or cluster.inventory is not inventory:
        return
    pending = Job.objects.filter(
        id__in=[start.job.id for start in starts], state=State.PENDING, slurm_id=""
    )
    accounts = dict(pending.values_list("id", "association__parent__name"))
    starts = [start for start in starts if start.job.id in accounts]
    billing = partition_billing()
    runs = Run.objects.bulk_create(
        Run(
            job_id=start.job.id,
            attempt=start.job.attempts + 1,
            engine=cluster.partitions[start.job.partition].engine,
            account=accounts[start.job.id],
            strategy=start.strategy,
            network_cost=network_cost(
                inventory, snapshot.tuning.distances, start.constrained.shape, start.placements
            ),
            best_by_generation=start.best_by_generation,
            started_at=now,
            use=start.use,
            class_number=_class_number(start, snapshot),
            charged_until=now,
            gpu_milli_by_model=gpu_milli_by_model(
                inventory, start.constrained.shape, start.placements
            ),
            **rates_of(start, billing[start.job.partition])._asdict(),
        )
        for start in starts
    )
    Allocation.objects.bulk_create(
        Allocation(
            run=run,
            task=name,
            node_id=cluster.nodes[node].pk,
            node_name=inventory.names[node],
            cores=cores_in(cores),
            memory_mib=task.memory_mib,
            gpus=[inventory.nodes[node].gpus[bay].index for bay in bays],
            gpu_milli=task.gpu_milli if bays else 0,
        )
        for run, start in zip(runs, starts, strict=True)
        for name, task, (node, bays), cores in zip(
            task_names(start.constrained.shape),
            tasks_of(start.constrained.shape),
            start.placements,
            start.cores,
            strict=True,
        )
    )
    for start in starts:
        for victim in Run.objects.filter(job__in=start.suspends, ended_at=None):
            victim.displaced_by.append(start.job.id)
            victim.save(update_fields=["displaced_by"])
    pending.update(attempts=F("attempts") + 1)
    for run, start in zip(runs, starts, strict=True):
        if run.class_number != start.job.class_number:
            head = start.job.parent if start.job.parent in snapshot.siblings else start.job.id
            commit_to_class(head, run.class_number)
    record_transitions(
        (start.job.id, State.PENDING, Event.START, now, _placed(start, inventory))
        for start in starts
    )


@transaction.atomic
def commit_evictions(evictions: Sequence[Eviction], now: datetime) -> None:
    victims = Job.objects.filter(id__in=[eviction.job for eviction in evictions])
    states, transitions = dict(victims.values_list("id", "state")), []
    for job, cause, is_cancelled, grace_s in evictions:
        if allows(states[job], Event.EVICT):
            tell_to_stop(job, by=now + timedelta(seconds=grace_s))
            event = Event.CANCEL if is_cancelled else Event.EVICT
            transitions.append((job, states[job], event, now, cause))
    if transitions:
        record_transitions(transitions)


def tell_to_stop(job_id: int, *, by: datetime) -> None:
    """The next cycle passes it on to the engine."""
    if Run.objects.filter(job=job_id, ended_at=None).update(stop_by=by):
        bump(RUNS)


@transaction.atomic
def record_endings(endings: Sequence[Ending]) -> None:
    by_run = {ending.run_id: ending for ending in endings}
    live = Run.objects.filter(id__in=by_run, ended_at=None)
    transitions: list[tuple[int, str, Event | Outcome, datetime, str]] = []
    rows = live.values_list(
        *("id", "job_id", "job__state", "job__may_requeue"), F("job__retries") - F("job__retried")
    )
    for run_id, job_id, state, may_requeue, retries_left in rows:
        ending = by_run[run_id]
        at, outcome = datetime.fromtimestamp(ending.at, UTC), ending.outcome
        Run.objects.filter(id=run_id).update(
            ended_at=at, outcome=outcome, exit_code=ending.exit_code, digest=ending.digest
        )
        cause = ending.cause or USUAL_CAUSES[outcome]
        if runs_again(state, outcome, retries_left=retries_left, may_requeue=may_requeue):
            if not (outcome is Outcome.LOST and may_requeue):
                Job.objects.filter(id=job_id).update(retried=F("retried") + 1)
            transitions.append((job_id, state, Event.RETRY, at, f"{cause} It will run again."))
        else:
            transitions.append((job_id, state, outcome, at, cause))
    ended = [run_id for run_id, *_ in rows]
    spend_gpu_time(ended)
    # A replica earns its credit only once it is found valid.
    credit_runs(Run.objects.filter(id__in=ended, outcome=Outcome.SUCCEEDED, digest=""))
    Allocation.objects.filter(run__in=by_run).update(node=None)
    record_transitions(transitions)


@transaction.atomic
def store_queue(plan: Plan, now: datetime, seconds: float) -> None:
    """A job that was given room, but has not been started yet, stays in the queue too."""
    why = plan.waits | {start.job.id: SEARCHING for start in plan.starts if is_searched(start)}
    waits = np.isin(plan.queue.ids, list(why))
    columns = {name: column[waits] for name, column in plan.queue._asdict().items()}
    numbers: dict[Reason, int] = {}
    reason = [numbers.setdefault(why[key], len(numbers)) for key in columns["ids"].tolist()]
    arrays = to_blob(reason=np.array(reason, dtype=np.int32), **columns)
    LastCycle(
        at=now,
        seconds=seconds,
        arrays=arrays,
        reasons=list(numbers),
        reservations=[(job, *own) for job, own in plan.reservations.items()],
        nodes_revision=revision_of(NODES)[0]
        if plan.capacity.inventory is current_cluster().inventory
        else 0,
        slots_in_use=[(*key, count) for key, count in plan.slots_in_use.items()],
    ).save()
    for key, rows in plan.rows.items():
        if key in current_cluster().partitions:
            fields = {"layout": rows.jobs(), "is_dirty": rows.is_dirty}
            PartitionRows.objects.update_or_create(partition_id=key, defaults=fields)
    bump(QUEUE)


def _class_number(start: Start, snapshot: Snapshot) -> int:
    kind = start.job.class_type
    return snapshot.classes.number_at(kind, start.placements) if kind and snapshot.classes else 0


def _placed(start: Start, inventory: Inventory) -> str:
    nodes = list(dict.fromkeys(inventory.names[placement.node] for placement in start.placements))
    where = wording.listed(nodes) if len(nodes) <= 3 else f"{len(nodes)} nodes"
    return f"Placed on {where} by {start.strategy}."
