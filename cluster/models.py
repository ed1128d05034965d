from typing import Final

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from cluster.algorithms.host_classes import ClassType
from cluster.algorithms.inventory import MAX_CPUS, MAX_MEMORY_MIB
from cluster.algorithms.names import MAX_NAME, name_fault
from cluster.algorithms.oversubscribe import Oversubscribe

NODES: Final = "nodes"
"""The revision of nodes, GPUs, partitions and maintenance windows."""


def between(least: float, most: float) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def validate_name(name: str) -> None:
    if fault := name_fault(name):
        raise ValidationError(f"The name {fault}.")


def name_field(*, unique: bool = False) -> models.CharField:
    """Required if it is unique; otherwise it may be blank."""
    return models.CharField(
        max_length=MAX_NAME, unique=unique, blank=not unique, validators=[validate_name]
    )


class EngineName(models.TextChoices):
    SIMULATED = "simulated", "simulated"
    LOCAL = "local", "local"


class PreemptMode(models.TextChoices):
    OFF = "off", "off: its jobs are never preempted"
    SUSPEND = "suspend", "suspend: they lend their cores, and keep their memory and GPUs"
    REQUEUE = "requeue", "requeue: they stop, and start again later"
    CANCEL = "cancel", "cancel"


def grace_field() -> models.PositiveIntegerField:
    return models.PositiveIntegerField(
        "grace time (s)",
        default=0,
        validators=between(0, 86400),
        help_text="How long a preempted job has between SIGTERM and SIGKILL, to save its work.",
    )


class Partition(models.Model):
    name = name_field(unique=True)
    engine = models.CharField(max_length=20, choices=EngineName, default=EngineName.SIMULATED)
    is_default = models.BooleanField(
        "default", default=False, help_text="Tried first for a job that names no partition."
    )
    max_time_s = models.PositiveIntegerField(
        "longest time limit (s)",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Empty means no limit.",
    )
    default_time_s = models.PositiveIntegerField(
        "default time limit (s)",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="For a job that gives none. Empty means the longest that it may have.",
    )
    allowed_accounts = models.JSONField(default=list, blank=True)
    oversubscribe = models.CharField(
        max_length=20,
        default="NO",
        help_text="NO; EXCLUSIVE for whole nodes; YES:n for up to n jobs on a core if they ask to "
        "share; FORCE:n for that whether they ask or not.",
    )
    preempt_mode = models.CharField(max_length=20, choices=PreemptMode, default=PreemptMode.OFF)
    grace_s = grace_field()
    priority_tier = models.PositiveSmallIntegerField(
        default=1, help_text="Jobs of a higher tier are considered first, whatever their priority."
    )
    priority_factor = models.PositiveSmallIntegerField(
        default=1,
        help_text="As a fraction of the largest, this is the priority's partition factor.",
    )
    billing_per_gpu = models.FloatField(null=True, blank=True, validators=between(0, 1e6))
    billing_per_core = models.FloatField(null=True, blank=True, validators=between(0, 1e6))
    billing_per_gib = models.FloatField(
        "billing per GiB", null=True, blank=True, validators=between(0, 1e6)
    )

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        try:
            self.oversubscribe = str(Oversubscribe.parse(self.oversubscribe))
        except ValueError as error:
            raise ValidationError({"oversubscribe": f"{error}."}) from None


class HostClass(models.Model):
    type = models.CharField(max_length=20, choices=[(kind.value,) * 2 for kind in ClassType])
    number = models.PositiveIntegerField()
    traits = models.TextField()

    class Meta:
        verbose_name_plural = "host classes"
        ordering = ["type", "number"]
        constraints = [
            models.UniqueConstraint(fields=["type", "number"], name="one_class_per_number"),
            models.UniqueConstraint(fields=["type", "traits"], name="one_class_per_traits"),
        ]

    def __str__(self) -> str:
        return f"{self.type} {self.number}: {self.traits}"


class Node(models.Model):
    class State(models.TextChoices):
        UP = "up", "up"
        DRAINED = "drained", "drained"
        DOWN = "down", "down"

    name = name_field(unique=True)
    engine = models.CharField(max_length=20, choices=EngineName, default=EngineName.SIMULATED)
    state = models.CharField(
        max_length=20,
        choices=State,
        default=State.UP,
        help_text="Only a node that is up takes new jobs. Those already on it run on.",
    )
    reason = models.CharField(max_length=300, blank=True, help_text="Why it is not up.")
    cpus = models.PositiveIntegerField("cores", validators=between(1, MAX_CPUS))
    memory_mib = models.PositiveIntegerField("memory (MiB)", validators=between(1, MAX_MEMORY_MIB))
    rack = name_field()
    domain = name_field()
    labels = models.JSONField(default=list, blank=True)
    partitions = models.ManyToManyField(Partition, related_name="nodes", blank=True)

    os = name_field()
    cpu_vendor = name_field()
    cpu_model = name_field()
    cpu_arch = name_field()
    gpu_arch = name_field()
    driver = name_field()
    flops = models.FloatField(null=True, blank=True, validators=between(0, 1e24))
    host_classes = models.ManyToManyField(HostClass, related_name="nodes", editable=False)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name


class Gpu(models.Model):
    node = models.ForeignKey(Node, on_delete=models.CASCADE, related_name="gpus")
    index = models.PositiveSmallIntegerField()
    model = name_field()
    memory_mib = models.PositiveIntegerField(
        "memory (MiB)", null=True, blank=True, validators=between(1, MAX_MEMORY_MIB)
    )

    class Meta:
        verbose_name = "GPU"
        ordering = ["node_id", "index"]
        constraints = [models.UniqueConstraint(fields=["node", "index"], name="one_gpu_per_index")]

    def __str__(self) -> str:
        return f"{self.node} GPU {self.index}"


class MaintenanceWindow(models.Model):
    """No job starts on these nodes unless its time limit ends before the window begins."""

    reason = models.CharField(max_length=300)
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    nodes = models.ManyToManyField(
        Node, blank=True, related_name="+", help_text="Choose none to close them all."
    )

    class Meta:
        ordering = ["starts_at"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(ends_at__gt=models.F("starts_at")),
                name="maintenance_ends_after_it_starts",
                violation_error_message="It must end after it starts.",
            )
        ]

    def __str__(self) -> str:
        return self.reason
