"""Turning a request into a waiting job, or refusing it with the cause."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Final

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Count

from cluster.algorithms.oversubscribe import CoreUse
from cluster.models import NODES, EngineName, Partition
from cluster.selectors import current_cluster
from fairshare.algorithms.limits import Measure
from fairshare.algorithms.qos import NORMAL, allowed_qos, default_qos
from fairshare.models import TREE, Qos
from fairshare.selectors.standing import current_tree
from live.revisions import bump, revision_of
from people.models import User
from scheduling.algorithms import wording
from scheduling.algorithms.admission import why_barred, why_never
from scheduling.algorithms.caps import Cap
from scheduling.algorithms.lifecycle import LIVE, Event, State
from scheduling.algorithms.tasks import Shape, totals
from scheduling.models import JOBS, POLICY, Job, JobEvent, JobShape
from scheduling.selectors.pins import PinRules
from scheduling.selectors.rules import current_caps, idle_cluster, partition_rules
from scheduling.selectors.snapshot import as_waiting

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
    oversubscribe: bool = False
    exclusive: bool = False


def submit_job(request: JobRequest, *, user: User, now: datetime) -> Job:
    return submit_all(
        lambda admission: [admission.admit(request, user)], f"Submitted by {user}.", now
    )[0]


def submit_all(admit: Callable[["Admission"], list[Job]], cause: str, now: datetime) -> list[Job]:
    """Fit tests may be slow, so they take the write lock only if the rules change meanwhile."""
    revision = revision_of(NODES, TREE, POLICY)
    jobs = admit(Admission(now))
    with transaction.atomic():
        bump(JOBS)
        if revision != revision_of(NODES, TREE, POLICY):
            jobs = admit(Admission(now))
        check_submit_limits(jobs)
        _store(jobs, cause)
    return jobs


def check_submit_limits(jobs: Sequence[Job]) -> None:
    caps = current_caps()

    def counting(association: int, qos: int | None) -> list[Cap]:
        return [cap for cap in caps.of(association, qos) if cap.limit.measure is Measure.SUBMITTED]

    if counts := Counter(cap for job in jobs for cap in counting(job.association_id, job.qos_id)):
        live = Job.objects.filter(state__in=LIVE).order_by().values_list("association", "qos")
        used: Counter[Hashable] = Counter()
        for association, qos, count in live.annotate(Count("id")):
            used.update({cap.pool: count for cap in counting(association, qos)})
        for cap, more in counts.items():
            if used[cap.pool] + more > cap.limit.most:
                raise ValidationError(f"{cap}, and {used[cap.pool]:,} are waiting or running.")


def _store(jobs: Sequence[Job], cause: str) -> None:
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


class Admission:
    """Checks any number of requests against one reading of the cluster and the tree."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.cluster = current_cluster()
        self.tree = current_tree()
        self.qos = Qos.objects.in_bulk(field_name="name")
        self.pin_rules = PinRules(self.tree)
        self.idle, self.caps, self.rules = idle_cluster(), current_caps(), partition_rules()
        self._causes: dict[tuple[Shape, str], str | None] = {}

    def admit(self, request: JobRequest, user: User) -> Job:
        request = replace(request, tasks=self._with_known_models(request.tasks))
        return self.admit_among(self._partitions_for(request), request, user)

    def admit_among(self, partitions: Sequence[Partition], request: JobRequest, user: User) -> Job:
        """The unsaved job, in the first partition that can run it and has its pin's node."""
        refusals, unpinned = {}, []
        for partition in partitions:
            try:
                job = self._admit_to(partition, request, user)
            except ValidationError as refusal:
                refusals[partition.name] = refusal
                continue
            if not (pin := self.pin_rules.of_job(job)) or pin.node is not None:
                return job
            unpinned.append(job)
        if unpinned:
            return unpinned[0]
        # The largest partition's answer says the most about what would have to change.
        raise refusals[max(refusals, key=self._size)]

    def _admit_to(self, partition: Partition, request: JobRequest, user: User) -> Job:
        shape, key = request.tasks, self._association(user, request.account, partition.name)
        if (shape, partition.name) not in self._causes:
            self._causes[shape, partition.name] = why_never(self.idle, shape, partition.name)
        if cause := self._causes[shape, partition.name]:
            raise _never_runs(cause)
        qos = self._qos(key, request.qos)
        time_limit_s = _time_limit_s(request, partition, self.caps.of(key, qos.pk if qos else None))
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
            qos=qos,
            shape=JobShape(digest=digest, stored_groups=groups),
            command=request.command.replace("\r\n", "\n"),
            duration_s=duration_s,
            time_limit_s=time_limit_s,
            nice=request.nice,
            asked_use=_asked_use(request),
            submitted_at=self.now,
        )
        if cause := why_barred(self.caps, self.rules[partition.pk], as_waiting(job), totals(shape)):
            raise _never_runs(cause)
        if (pin := self.pin_rules.of_job(job)) and pin.misfit:
            raise _never_runs(pin.misfit)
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


def _asked_use(request: JobRequest) -> CoreUse:
    if request.exclusive and request.oversubscribe:
        raise ValidationError({"exclusive": "A job cannot both take whole nodes and share cores."})
    if request.exclusive:
        return CoreUse.WHOLE_NODES
    return CoreUse.SHARING if request.oversubscribe else CoreUse.SOLE


def _time_limit_s(request: JobRequest, partition: Partition, caps: Sequence[Cap]) -> int | None:
    asked_s, longest_s = request.time_limit_s, partition.max_time_s
    if asked_s and longest_s and asked_s > longest_s:
        longest = f"{wording.duration(longest_s)} ({longest_s} s)"
        raise ValidationError({"time_limit_s": f"Partition {partition} allows at most {longest}."})
    walls = [cap.limit.most for cap in caps if cap.limit.measure is Measure.WALL_S]
    return asked_s or min(filter(None, [partition.default_time_s, longest_s, *walls]), default=None)
