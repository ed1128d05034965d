"""Checking a request against the cluster, the tree and the rules."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Final

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError

from cluster.algorithms.oversubscribe import CoreUse
from cluster.engines.accounts import why_not_allowed
from cluster.engines.protocol import ExecSpec
from cluster.models import EngineName, Partition, SlurmLink
from cluster.selectors import current_cluster
from fairshare.algorithms.limits import Measure
from fairshare.algorithms.qos import NORMAL, allowed_qos, default_qos
from fairshare.models import Qos
from fairshare.selectors.standing import current_tree
from people.models import User
from scheduling.algorithms import wording
from scheduling.algorithms.admission import why_barred, why_never
from scheduling.algorithms.host_classes.classes import Siblings
from scheduling.algorithms.jobs.arrays import Array
from scheduling.algorithms.jobs.dependencies import After
from scheduling.algorithms.jobs.lifecycle import State
from scheduling.algorithms.jobs.tasks import Shape, totals
from scheduling.algorithms.limits import AppliedLimit
from scheduling.models import Job, JobShape
from scheduling.selectors.classes import current_classes
from scheduling.selectors.pins import PinRules
from scheduling.selectors.rules import current_limits, idle_cluster, partition_rules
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
    exec_spec: ExecSpec = field(default_factory=ExecSpec)
    host_class: str = ""
    replicas: int | None = None
    quorum: int | None = None
    array: str = ""
    after: Sequence[After] = ()
    retries: int = 0
    requeue: bool = False
    hold: bool = False
    warnings: Sequence[str] = ()
    """What was passed over in reading the request."""

    @property
    def has_command(self) -> bool:
        return bool(self.command.strip() or self.exec_spec.arguments)


class Admission:
    """Checks any number of requests against one reading of the cluster and the tree."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.cluster = current_cluster()
        self.tree = current_tree()
        self.qos = Qos.objects.in_bulk(field_name="name")
        self.pin_rules = PinRules(self.tree)
        self.idle, self.limits, self.rules = idle_cluster(), current_limits(), partition_rules()
        self._causes: dict[tuple[Shape, str], str | None] = {}

    def admit(self, request: JobRequest, user: User) -> Job:
        partitions = self._partitions_for(request)
        request = replace(request, tasks=self._with_known_models(request.tasks, partitions))
        return self.admit_among(partitions, request, user)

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
        if partition.engine == EngineName.SLURM:
            request = replace(request, tasks=self._as_slurm_needs(request.tasks, partition))
        shape, key = request.tasks, self._association(user, request.account, partition.name)
        if (shape, partition.name) not in self._causes:
            self._causes[shape, partition.name] = why_never(self.idle, shape, partition.name)
        if cause := self._causes[shape, partition.name]:
            raise _never_runs(cause)
        qos = self._qos(key, request.qos)
        time_limit_s = _time_limit_s(
            request, partition, self.limits.of(key, qos.pk if qos else None)
        )
        duration_s = None
        if partition.engine == EngineName.SIMULATED:
            usual_s = min(DEFAULT_DURATION_S, time_limit_s or DEFAULT_DURATION_S)
            duration_s = usual_s if request.duration_s is None else request.duration_s
        elif not request.has_command:
            raise ValidationError({"command": f"Partition {partition} needs a command to run."})
        else:
            _check_may_run(user, partition)
        if request.host_class:
            _check_some_class_holds(request, partition.name)
        job = Job(
            name=request.name,
            user=user,
            association_id=key,
            partition=partition,
            qos=qos,
            shape=JobShape.of(shape),
            command=request.command.replace("\r\n", "\n"),
            duration_s=duration_s,
            time_limit_s=time_limit_s,
            nice=request.nice,
            asked_use=_asked_use(request),
            submitted_at=self.now,
            stored_recipe={name: own for name, own in asdict(request.exec_spec).items() if own},
            class_type=request.host_class,
            retries=request.retries,
            may_requeue=request.requeue,
            hold=f"Held by {user}." if request.hold else "",
            held_by=user if request.hold else None,
            **_family_fields(request),
        )
        if cause := why_barred(
            self.limits, self.rules[partition.pk], as_waiting(job), totals(shape)
        ):
            raise _never_runs(cause)
        if (pin := self.pin_rules.of_job(job)) and pin.misfit:
            raise _never_runs(pin.misfit)
        return job

    def _as_slurm_needs(self, shape: Shape, partition: Partition) -> Shape:
        """A task that names no memory gets its cores' part, or Slurm might give it the node's."""
        if SlurmLink.current().is_mirror:
            raise ValidationError(
                {"partition": "This site mirrors Slurm. Submit there, with sbatch."}
            )
        if any(group.shares_gpu for group in shape):
            raise ValidationError({"tasks": "Slurm hands out whole GPUs, and not parts of one."})
        inventory = self.cluster.inventory
        per_core = (inventory.memory_mib // inventory.cpus)[inventory.in_partition(partition.name)]
        least = int(per_core.min()) if len(per_core) else 0
        return tuple(
            group._replace(memory_mib=group.memory_mib or group.cpus * least) for group in shape
        )

    def partitions(self) -> list[Partition]:
        return sorted(
            self.cluster.partitions.values(), key=lambda partition: not partition.is_default
        )

    def _partitions_for(self, request: JobRequest) -> list[Partition]:
        partitions = self.partitions()
        if not partitions:
            raise ValidationError({"partition": "There are no nodes yet."})
        if request.partition:
            wanted = [request.partition, *request.partition.split(",")]
            if named := [part for name in wanted for part in partitions if part.name == name]:
                return named
            known = ", ".join(partition.name for partition in partitions)
            message = f"There is no partition {request.partition}. The partitions are: {known}."
            raise ValidationError({"partition": message})
        # A command with no duration is meant to be run, and anything else to be simulated.
        is_real = request.has_command and request.duration_s is None
        return sorted(partitions, key=lambda part: (part.engine == EngineName.SIMULATED) == is_real)

    def _size(self, partition: str) -> tuple[int, int]:
        inventory = self.cluster.inventory
        nodes = inventory.in_partition(partition)
        return inventory.gpus[nodes].sum(), inventory.cpus[nodes].sum()

    def _with_known_models(self, shape: Shape, partitions: Sequence[Partition]) -> Shape:
        """GPU models as the first partition that has them spells them."""
        inventory = self.cluster.inventory
        everywhere = sorted(filter(None, inventory.models))

        def spelled(asked: str) -> list[str]:
            for partition in partitions:
                nodes = inventory.in_partition(partition.name)
                own = [model for model in everywhere if inventory.gpus_of([model])[nodes].any()]
                if found := _models_called(asked, own):
                    return found
            if found := _models_called(asked, everywhere):
                return found
            known = ", ".join(everywhere) or "none"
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


def _models_called(asked: str, models: Sequence[str]) -> list[str]:
    """Failing the whole name, a word of it will do: a100 for A100-SXM4-80GB."""
    joined = "[-_ ]?".join(map(re.escape, re.split("[-_ ]", asked)))
    word = re.compile(f"(?<![a-z0-9]){joined}(?![a-z0-9])", re.IGNORECASE)
    return list(filter(word.fullmatch, models)) or list(filter(word.search, models))


def _check_may_run(user: User, partition: Partition) -> None:
    if settings.RUN_AS_UIDS or (user.unix_user and partition.engine == EngineName.SLURM):
        if cause := why_not_allowed(user.unix_user, settings.JOB_UIDS):
            raise PermissionDenied(f"{user}'s job cannot run. {cause}")
    elif not user.may_run_commands:
        raise PermissionDenied(f"{user} may not run commands until an admin allows it.")


def _check_some_class_holds(request: JobRequest, partition: str) -> None:
    classes, kind, count = current_classes(), request.host_class, request.replicas or 1
    if classes.able(request.tasks, partition, kind, Siblings(count)):
        return
    if not classes.of_nodes[kind][classes.idle.inventory.in_partition(partition)].any():
        cause = f"No node of partition {partition} has a known {kind} class."
    else:
        what = f"{count} replicas on different nodes" if count > 1 else "all of its tasks"
        cause = f"No one {kind} class of partition {partition} can hold {what}."
    raise ValidationError({"replicas" if count > 1 else "host_class": cause})


def _family_fields(request: JobRequest) -> dict[str, Any]:
    if request.replicas:
        own = {"replicas": request.replicas, "quorum": request.quorum}
        return {"kind": Job.Kind.VERIFIED, "needs_tending": True, **own}
    if request.array:
        size = Array.parse(request.array).size
        counts = {"unfinished": size, "tally": {State.PENDING: size}}
        return {"kind": Job.Kind.ARRAY, "needs_tending": True, "array": request.array, **counts}
    return {}


def _never_runs(cause: str) -> ValidationError:
    return ValidationError({"tasks": f"The job can never run: it {cause}."})


def _asked_use(request: JobRequest) -> CoreUse:
    if request.exclusive and request.oversubscribe:
        raise ValidationError({"exclusive": "A job cannot both take whole nodes and share cores."})
    if request.exclusive:
        return CoreUse.WHOLE_NODES
    return CoreUse.SHARING if request.oversubscribe else CoreUse.SOLE


def _time_limit_s(
    request: JobRequest, partition: Partition, limits: Sequence[AppliedLimit]
) -> int | None:
    asked_s, longest_s = request.time_limit_s, partition.max_time_s
    if asked_s and longest_s and asked_s > longest_s:
        longest = f"{wording.duration(longest_s)} ({longest_s} s)"
        raise ValidationError({"time_limit_s": f"Partition {partition} allows at most {longest}."})
    walls = [applied.limit.most for applied in limits if applied.limit.measure is Measure.WALL_S]
    return asked_s or min(filter(None, [partition.default_time_s, longest_s, *walls]), default=None)
