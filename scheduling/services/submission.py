"""Turning a request into a waiting job, or refusing it with the cause."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Final

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from cluster.models import EngineName, Partition
from cluster.selectors import current_cluster
from fairshare.algorithms.qos import NORMAL, allowed_qos, default_qos
from fairshare.models import Qos
from fairshare.selectors.standing import current_tree
from live.revisions import bump
from people.models import User
from scheduling.algorithms import wording
from scheduling.algorithms.admission import why_never
from scheduling.algorithms.capacity import Capacity
from scheduling.algorithms.lifecycle import Event, State
from scheduling.algorithms.pins import why_never_pinned
from scheduling.algorithms.tasks import Shape
from scheduling.models import JOBS, Job, JobEvent, JobShape
from scheduling.selectors.pins import PinRules

DEFAULT_DURATION_S: Final = 60


@dataclass(frozen=True)
class JobRequest:
    tasks: Shape
    name: str = "job"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    command: str = ""
    duration_s: float | None = None
    time_limit_s: int | None = None
    nice: int = 0


@transaction.atomic
def submit_job(request: JobRequest, *, user: User, now: datetime) -> Job:
    job = Admission(now).admit(request, user)
    store_jobs([job], cause=f"Submitted by {user}.")
    return job


def store_jobs(jobs: Sequence[Job], *, cause: str) -> None:
    stored: dict[str, JobShape] = {}
    for job in jobs:
        shape = job.shape
        if shape.digest not in stored:
            stored[shape.digest], _ = JobShape.objects.get_or_create(
                digest=shape.digest, defaults={"stored_groups": shape.stored_groups}
            )
        job.shape = stored[shape.digest]
    Job.objects.bulk_create(jobs)
    JobEvent.objects.bulk_create(
        JobEvent(job=job, at=job.submitted_at, event=Event.SUBMIT, state=State.PENDING, cause=cause)
        for job in jobs
    )
    bump(JOBS)


class Admission:
    """Checks any number of requests against one reading of the cluster and the tree."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.cluster = current_cluster()
        self.tree = current_tree()
        self.qos = Qos.objects.in_bulk(field_name="name")
        self.pin_rules = PinRules(self.tree)
        self.idle = Capacity(self.cluster.inventory)
        self._causes: dict[tuple[Shape, str], str | None] = {}

    def admit(self, request: JobRequest, user: User) -> Job:
        request = replace(request, tasks=self._with_known_models(request.tasks))
        return self.admit_among(self._partitions_for(request), request, user)

    def admit_among(self, partitions: Sequence[Partition], request: JobRequest, user: User) -> Job:
        """The unsaved job, in the first of the partitions that can run it."""
        refusals = {}
        for partition in partitions:
            try:
                return self._admit_to(partition, request, user)
            except ValidationError as refusal:
                refusals[partition.name] = refusal
        # The largest partition's answer says the most about what would have to change.
        raise refusals[max(refusals, key=self._size)]

    def _admit_to(self, partition: Partition, request: JobRequest, user: User) -> Job:
        shape, key = request.tasks, self._association(user, request.account, partition.name)
        if (shape, partition.name) not in self._causes:
            self._causes[shape, partition.name] = why_never(self.idle, shape, partition.name)
        if cause := self._causes[shape, partition.name]:
            raise _never_runs(cause)
        time_limit_s = _time_limit_s(request, partition)
        duration_s = None
        if partition.engine == EngineName.SIMULATED:
            usual_s = min(DEFAULT_DURATION_S, time_limit_s or DEFAULT_DURATION_S)
            duration_s = usual_s if request.duration_s is None else request.duration_s
        elif not request.command.strip():
            raise ValidationError({"command": f"Partition {partition} needs a command to run."})
        elif not user.may_run_commands:
            raise PermissionDenied(f"{user} may not run commands until an admin allows it.")
        groups = [group._asdict() for group in shape]
        digest = hashlib.sha256(json.dumps(groups).encode()).hexdigest()
        job = Job(
            name=request.name,
            user=user,
            association_id=key,
            partition=partition,
            qos=self._qos(key, request.qos),
            shape=JobShape(digest=digest, stored_groups=groups),
            command=request.command.replace("\r\n", "\n"),
            duration_s=duration_s,
            time_limit_s=time_limit_s,
            nice=request.nice,
            submitted_at=self.now,
        )
        pin = self.pin_rules.of_job(job)
        if pin and (cause := why_never_pinned(self.idle, shape, pin, partition.name)):
            raise _never_runs(cause)
        return job

    def partitions(self) -> list[Partition]:
        return sorted(
            self.cluster.partitions.values(), key=lambda partition: not partition.is_default
        )

    def _partitions_for(self, request: JobRequest) -> list[Partition]:
        partitions = self.partitions()
        if not partitions:
            raise ValidationError({"partition": "There are no nodes yet."})
        if request.partition:
            if named := [
                partition for partition in partitions if partition.name == request.partition
            ]:
                return named
            known = ", ".join(partition.name for partition in partitions)
            message = f"There is no partition {request.partition}. The partitions are: {known}."
            raise ValidationError({"partition": message})
        # A command with no duration is meant to be run, and anything else to be simulated.
        is_real = bool(request.command) and request.duration_s is None
        return sorted(partitions, key=lambda part: (part.engine == EngineName.SIMULATED) == is_real)

    def _size(self, partition: str) -> tuple[int, int]:
        inventory = self.cluster.inventory
        nodes = inventory.in_partition(partition)
        return inventory.gpus[nodes].sum(), inventory.cpus[nodes].sum()

    def _with_known_models(self, shape: Shape) -> Shape:
        """GPU models in the cluster's own letter case."""
        models = [model for model in self.cluster.inventory.models if model]

        def spelled(asked: str) -> list[str]:
            if same := [model for model in models if model.lower() == asked.lower()]:
                return same
            known = ", ".join(sorted(models)) or "none"
            raise ValidationError({"tasks": f"Unknown GPU model {asked}. The models are: {known}."})

        return tuple(
            group._replace(
                gpu_models=tuple(
                    sorted({same for asked in group.gpu_models for same in spelled(asked)})
                )
            )
            for group in shape
        )

    def _association(self, user: User, account: str | None, partition: str) -> int:
        tree = self.tree
        own = tree.users.get(user.username, [])
        if not own:
            raise ValidationError({"account": f"{user} is in no account. An admin can add them."})
        named = [
            key for key in own if not account or tree.account_of(key).lower() == account.lower()
        ]
        if not named:
            known = ", ".join(sorted(set(map(tree.account_of, own))))
            message = f"{user} is not in an account {account}. Their accounts are: {known}."
            raise ValidationError({"account": message})
        usable = [key for key in named if tree.entries[key].partition in ("", partition)]
        if not usable:
            raise ValidationError({"account": f"{user} has no association for {partition}."})
        return max(
            usable, key=lambda key: (tree.entries[key].is_default, tree.entries[key].partition)
        )

    def _qos(self, key: int, name: str | None) -> Qos | None:
        if name is None:
            return self.qos.get(default_qos(self.tree, key) or "")
        allowed = allowed_qos(self.tree, key) & {NORMAL, *self.qos}
        if name not in allowed:
            known = ", ".join(sorted(allowed)) or "none"
            message = f"QOS {name} is not open to {self.tree.label(key)}, which has: {known}."
            raise ValidationError({"qos": message})
        return self.qos.get(name)


def _never_runs(cause: str) -> ValidationError:
    return ValidationError({"tasks": f"The job can never run: it {cause}."})


def _time_limit_s(request: JobRequest, partition: Partition) -> int | None:
    asked_s, longest_s = request.time_limit_s, partition.max_time_s
    if asked_s and longest_s and asked_s > longest_s:
        longest = f"{wording.duration(longest_s)} ({longest_s} s)"
        raise ValidationError({"time_limit_s": f"Partition {partition} allows at most {longest}."})
    return asked_s or longest_s
