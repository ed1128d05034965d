from functools import cached_property
from typing import Final

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q

from cluster.algorithms.names import MAX_NAME
from cluster.algorithms.oversubscribe import CoreUse
from cluster.models import EngineName, Node, Partition, between, name_field
from fairshare.models import Association, Qos
from live.models import SingleRow
from people.models import User
from scheduling.algorithms import tasks
from scheduling.algorithms.lifecycle import LIVE, State
from scheduling.algorithms.network import Distances
from scheduling.algorithms.snapshot import Weights
from scheduling.algorithms.strategies import STRATEGIES
from scheduling.algorithms.strategies.base import Tuning

JOBS: Final = "jobs"
"""The revision of what users do: submitting and cancelling."""
RUNS: Final = "runs"
"""The revision of what the scheduler does: starts and endings."""
QUEUE: Final = "queue"
"""The revision of the last cycle's queue."""
POLICY: Final = "policy"

STATES: Final = [(state.value, state.value) for state in State]

CORE_USES: Final = [(use.value, use.name.lower().replace("_", " ")) for use in CoreUse]


def strategy_choices() -> list[tuple[str, str]]:
    return [(name, name) for name in STRATEGIES]


class Policy(SingleRow):
    strategy = models.CharField(max_length=40, choices=strategy_choices, default="bestfit")
    distance_rack = models.FloatField(
        "within a rack", default=Distances().rack, validators=between(0, 1e6)
    )
    distance_domain = models.FloatField(
        "within a domain", default=Distances().domain, validators=between(0, 1e6)
    )
    distance_cluster = models.FloatField(
        "between domains", default=Distances().cluster, validators=between(0, 1e6)
    )
    search_evaluations = models.PositiveIntegerField(
        "evaluations",
        default=Tuning.evaluations,
        validators=between(1, 1_000_000),
        help_text="The most placements that one search tries. Results repeat for a given count.",
    )
    search_deadline_s = models.FloatField(
        "deadline (s)",
        default=2,
        validators=between(0.01, 30),
        help_text="A safety stop, after which the search gives its best placement so far.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "placement strategy"

    def __str__(self) -> str:
        return "Placement strategy"

    def clean(self) -> None:
        if None not in self.distances and list(self.distances) != sorted(self.distances):
            raise ValidationError("Distances must not shrink from rack to domain to cluster.")

    @property
    def distances(self) -> Distances:
        return Distances(self.distance_rack, self.distance_domain, self.distance_cluster)


class PartitionStrategy(models.Model):
    policy = models.ForeignKey(Policy, on_delete=models.CASCADE, related_name="+")
    partition = models.OneToOneField(Partition, on_delete=models.CASCADE, related_name="+")
    strategy = models.CharField(max_length=40, choices=strategy_choices)

    class Meta:
        verbose_name = "partition with a strategy of its own"
        verbose_name_plural = "partitions with a strategy of their own"

    def __str__(self) -> str:
        return f"{self.partition}: {self.strategy}"


class PinRule(models.Model):
    """Puts chosen roles of chosen jobs on a labelled node. The first rule that matches applies."""

    class Mode(models.TextChoices):
        PREFERRED = "preferred", "preferred: without such a node, place the job like any other"
        REQUIRED = "required", "required: without such a node, the job waits"

    name = name_field(unique=True)
    account = models.ForeignKey(
        Association,
        null=True,
        blank=True,
        on_delete=models.PROTECT,
        limit_choices_to={"user": None, "is_removed": False},
        related_name="+",
        help_text="Jobs of this account, and of those below it.",
    )
    user = models.ForeignKey(
        User, null=True, blank=True, on_delete=models.CASCADE, related_name="+"
    )
    name_pattern = models.CharField(
        "job name", max_length=MAX_NAME, blank=True, help_text="Such as bench-*. Empty means any."
    )
    roles = models.CharField(
        max_length=1000, blank=True, help_text="Such as: ps, measure. Empty means all of its tasks."
    )
    label = models.CharField(
        "node label",
        max_length=MAX_NAME,
        help_text="Such as name=special. The first node by name that has it is used, and is "
        "withheld from other work while a matching job waits or runs.",
    )
    mode = models.CharField(max_length=20, choices=Mode, default=Mode.PREFERRED)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(
                condition=Q(account__isnull=False) | Q(user__isnull=False),
                name="pin_rule_names_an_owner",
                violation_error_message="Choose an account or a user. With a job name alone, "
                "anyone could evict others by choosing that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def role_names(self) -> frozenset[str]:
        return frozenset(role.strip().lower() for role in self.roles.split(",")) - {""}


class PriorityPolicy(SingleRow):
    fairshare = models.PositiveIntegerField("fair share", default=Weights().fairshare)
    age = models.PositiveIntegerField(default=Weights().age)
    size = models.PositiveIntegerField("job size", default=Weights().size)
    partition = models.PositiveIntegerField(default=Weights().partition)
    qos = models.PositiveIntegerField("QOS", default=Weights().qos)
    max_age_s = models.PositiveIntegerField(
        "full age (s)",
        default=7 * 86400,
        validators=between(1, tasks.MAX_SECONDS),
        help_text="A job that has waited this long gets the whole age weight.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "priority weights"

    def __str__(self) -> str:
        return "Priority weights"

    @property
    def weights(self) -> Weights:
        return Weights(*(getattr(self, name) for name in Weights._fields))


class QueuePolicy(SingleRow):
    class PreemptBy(models.TextChoices):
        OFF = "off", "off"
        TIER = "tier", "tier: a job may preempt those in partitions of a lower tier"
        QOS = "qos", "QOS: a job may preempt those whose QOS has a lower priority"

    class Repack(models.TextChoices):
        FEWEST = "fewest", "fewest rows"
        SLURM = "slurm", "Slurm's first fit"

    max_reservations = models.PositiveIntegerField(
        "backfill depth",
        default=1000,
        validators=between(0, 10_000),
        help_text="This many waiting jobs get a reservation, and so an estimate. With 0, small "
        "jobs can keep a large one waiting for ever.",
    )
    preempt_by = models.CharField(
        max_length=20,
        choices=PreemptBy,
        default=PreemptBy.TIER,
        help_text="Only jobs whose partition or QOS has a preempt mode are ever preempted.",
    )
    slices_time = models.BooleanField(
        "take turns", default=True, help_text="Otherwise jobs that share cores run together."
    )
    slice_s = models.PositiveIntegerField(
        "time slice (s)", default=30, validators=between(5, 65533)
    )
    repack = models.CharField(
        max_length=20,
        choices=Repack,
        default=Repack.FEWEST,
        help_text="How jobs are moved between rows after one has ended.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "backfill, preemption and time slices"

    def __str__(self) -> str:
        return "Backfill, preemption and time slices"


class PartitionRows(models.Model):
    """Of a partition whose jobs share cores. It may still list jobs that have ended."""

    partition = models.OneToOneField(
        Partition, primary_key=True, on_delete=models.CASCADE, related_name="+"
    )
    layout = models.JSONField(default=list, help_text="The job ids in each row.")
    is_dirty = models.BooleanField(default=False)
    turns = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"Rows of {self.partition}"


class JobShape(models.Model):
    """Groups of tasks. Jobs that ask for the same share one row, and one fit test per cycle."""

    digest = models.CharField(max_length=64, unique=True)
    stored_groups = models.JSONField()

    def __str__(self) -> str:
        return f"Shape {self.pk}"

    @cached_property
    def groups(self) -> tasks.Shape:
        return tuple(map(tasks.TaskGroup.from_json, self.stored_groups))


class Job(models.Model):
    """What was asked for. Each attempt at it is a Run."""

    name = models.CharField(max_length=MAX_NAME)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="jobs")
    association = models.ForeignKey(Association, on_delete=models.PROTECT, related_name="jobs")
    partition = models.ForeignKey(Partition, on_delete=models.PROTECT, related_name="jobs")
    qos = models.ForeignKey(Qos, null=True, on_delete=models.SET_NULL, verbose_name="QOS")
    shape = models.ForeignKey(JobShape, on_delete=models.PROTECT, related_name="+")
    command = models.TextField(blank=True)
    duration_s = models.FloatField(null=True, help_text="Stands in for the command if simulated.")
    time_limit_s = models.PositiveIntegerField(null=True)
    nice = models.IntegerField(default=0)
    asked_use = models.PositiveSmallIntegerField(
        "cores", choices=CORE_USES, default=CoreUse.SOLE.value
    )
    submitted_at = models.DateTimeField()
    state = models.CharField(
        max_length=20, choices=STATES, default=State.PENDING.value, db_index=True
    )
    attempts = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Job {self.pk}: {self.name}"

    def get_absolute_url(self) -> str:
        return f"/jobs/{self.pk}/"

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @cached_property
    def run(self) -> "Run | None":
        """The attempt that the job's state speaks of. A requeued job has none yet."""
        runs = list(self.runs.all())
        return runs[-1] if runs and self.state != State.PENDING else None

    @property
    def placements(self) -> "list[Allocation]":
        return list(self.run.allocations.all()) if self.run else []

    @property
    def node_names(self) -> list[str]:
        return list(dict.fromkeys(task.node_name for task in self.placements))


class Run(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="runs")
    attempt = models.PositiveIntegerField()
    engine = models.CharField(max_length=20, choices=EngineName)
    account = models.CharField(max_length=MAX_NAME, help_text="As it was called at the start.")
    strategy = models.CharField(max_length=40)
    network_cost = models.FloatField()
    best_by_generation = models.JSONField(default=list)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=20, blank=True)
    exit_code = models.IntegerField(null=True)
    use = models.PositiveSmallIntegerField("cores", choices=CORE_USES)
    suspended_at = models.DateTimeField(null=True)
    suspended_s = models.FloatField("suspended before that (s)", default=0)
    displaced_by = models.JSONField(default=list, help_text="The jobs that it is suspended for.")
    stop_by = models.DateTimeField(null=True, help_text="Set once it has been told to end.")
    gpu_milli = models.PositiveIntegerField("thousandths of GPUs")
    billing_rate = models.FloatField(help_text="Usage per second.")
    suspended_rate = models.FloatField(help_text="The same without its cores.")
    charged_until = models.DateTimeField(null=True, help_text="Empty once it is charged in full.")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["job", "attempt"], name="one_run_per_attempt")
        ]
        indexes = [
            models.Index(fields=["id"], condition=Q(ended_at=None), name="live_runs"),
            models.Index(
                fields=["id"], condition=Q(charged_until__isnull=False), name="runs_to_charge"
            ),
        ]

    def __str__(self) -> str:
        return f"Run {self.attempt} of job {self.job_id}"


class Allocation(models.Model):
    """What one task of a run holds, or held."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="allocations")
    task = models.CharField(max_length=MAX_NAME + 10)
    node = models.ForeignKey(
        Node,
        null=True,
        on_delete=models.PROTECT,
        related_name="allocations",
        help_text="Set only while the task holds it, so a busy node cannot be deleted.",
    )
    node_name = models.CharField(max_length=MAX_NAME)
    cores = models.JSONField()
    memory_mib = models.PositiveIntegerField("memory (MiB)")
    gpus = models.JSONField("GPUs")
    gpu_milli = models.PositiveSmallIntegerField("thousandths of each GPU")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.task} on {self.node_name}"


class JobEvent(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="history")
    at = models.DateTimeField()
    event = models.CharField(max_length=20)
    state = models.CharField(max_length=20, choices=STATES)
    cause = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.cause


class LastCycle(SingleRow):
    """Order, priorities and reasons change for all jobs at once, so they are stored as arrays."""

    at = models.DateTimeField(null=True)
    arrays = models.BinaryField(default=b"")
    reasons = models.JSONField(default=list)
    reservations = models.JSONField(default=list)
    nodes_revision = models.BigIntegerField(default=0, help_text="Reservations number its nodes.")

    def __str__(self) -> str:
        return f"Cycle at {self.at}"


class LoadSample(models.Model):
    at = models.DateTimeField(db_index=True)
    gpus_used = models.FloatField()
    gpus = models.PositiveIntegerField()
    running = models.PositiveIntegerField()
    waiting = models.PositiveIntegerField()

    class Meta:
        ordering = ["at"]

    def __str__(self) -> str:
        return f"Load at {self.at}"
