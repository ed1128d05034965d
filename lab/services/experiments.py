"""Starting and stopping experiments, and adopting what they found."""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any

import psutil
from django.core.exceptions import ValidationError
from django.db import connection, transaction

from cluster.models import NODES, Partition, SlurmLink
from fairshare.algorithms.changes import Change
from fairshare.models import USAGE, SharePolicy
from lab.replays.variants import adoptable, in_words
from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms.policy import Weights
from scheduling.models import (
    LAB,
    POLICY,
    Experiment,
    PartitionStrategy,
    Policy,
    PriorityPolicy,
    QueuePolicy,
)
from scheduling.services.site.shares import apply_now

log = logging.getLogger(__name__)
State = Experiment.State
# The row and the field that each setting of a variant stands for.
FIELDS: Mapping[str, tuple[Any, str]] = {
    "strategy": (Policy, "strategy"),
    **{name: (SharePolicy, name) for name in ("half_life_s", "period_s")},
    **{name: (QueuePolicy, name) for name in ("max_reservations", "backfills")},
    **{f"{name}_weight": (PriorityPolicy, name) for name in Weights._fields},
}


def start_experiment(order: dict[str, Any], *, title: str, owner: User) -> Experiment:
    """One at a time, so that the Lab never takes more than one core."""
    mark_interrupted()
    with transaction.atomic():
        bump(LAB)
        if other := Experiment.objects.filter(state=State.RUNNING).first():
            raise ValidationError(f"Run {other.pk} is under way. Wait for it, or cancel it.")
        experiment = Experiment.objects.create(
            owner=owner,
            title=title,
            variants=order["variants"],
            watcher=_identity(psutil.Process()),
        )
    threading.Thread(target=_watch, args=[experiment.pk, order], daemon=True).start()
    return experiment


def cancel_experiment(experiment: Experiment) -> None:
    _update(experiment.pk, state=State.CANCELLED)


def mark_interrupted() -> None:
    for key, watcher in Experiment.objects.filter(state=State.RUNNING).values_list("id", "watcher"):
        try:
            is_watched = _identity(psutil.Process(int(watcher.split()[0]))) == watcher
        except psutil.Error:
            is_watched = False
        if not is_watched:
            _update(key, state=State.INTERRUPTED)


def adopt(experiment: Experiment, number: int, *, actor: User) -> None:
    if experiment.state != State.COMPLETED or not 0 < number < len(experiment.variants):
        raise ValidationError({"variant": "Choose a variant of a run that has completed."})
    if not (variant := adoptable(experiment.variants[number])):
        raise ValidationError({"variant": "It only changes the nodes, which no setting can do."})
    changes = [Change.from_json(change) for change in variant.get("changes", ())]
    note = f"Adopted from Lab run {experiment.pk}: {in_words(variant)}."
    if SlurmLink.current().is_mirror:
        if set(variant) != {"changes"}:
            raise ValidationError("Slurm decides here, so make this change in slurm.conf.")
        apply_now(changes, actor=actor, note=note)
        return
    with transaction.atomic():
        bump(NODES, POLICY, USAGE)
        for name in variant.keys() & FIELDS.keys():
            row = FIELDS[name][0].current()
            setattr(row, FIELDS[name][1], variant[name])
            row.save()
        if "strategy" in variant:
            PartitionStrategy.objects.all().delete()
        if "oversubscribe" in variant:
            Partition.objects.update(oversubscribe=variant["oversubscribe"])
        if changes:
            apply_now(changes, actor=actor, note=note)
        audit(actor=actor, subject="policy", summary=note)


def _identity(process: psutil.Process) -> str:
    """Process ids are used again, so it has the moment of the start too."""
    return f"{process.pid} {process.create_time():.0f}"


def _watch(key: int, order: dict[str, Any]) -> None:
    command, pipe = [sys.executable, "-m", "sharewood", "lab-run"], subprocess.PIPE
    try:
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as worker:
            assert worker.stdin
            assert worker.stdout
            with worker.stdin:
                worker.stdin.write(json.dumps(order).encode())
            for line in worker.stdout:
                if not _update(key, **json.loads(line)):
                    worker.kill()
                    break
    except Exception:
        log.exception("Lab run %s failed", key)
    finally:
        _update(key, state=State.FAILED, error="Its process died. The server's log may say why.")
        connection.close()


@transaction.atomic
def _update(key: int, **fields: Any) -> bool:
    """False if it is no longer running."""
    bump(LAB)
    return bool(Experiment.objects.filter(pk=key, state=State.RUNNING).update(**fields))
