"""What admins set."""

from typing import Final

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q

from cluster.algorithms.names import MAX_NAME
from cluster.models import Partition, between, name_field
from fairshare.models import Association
from live.models import SingleRow
from people.models import User
from scheduling.algorithms.jobs import tasks
from scheduling.algorithms.placement.network import Distances
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.algorithms.placement.strategies.base import Tuning
from scheduling.algorithms.policy import SchedulingPolicy, Weights

POLICY: Final = "policy"


def strategy_choices() -> list[tuple[str, str]]:
    return [(name, name) for name in STRATEGIES]


class Policy(SingleRow):
    """The site's placement strategy, with its network distances and search budget."""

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
        default=SchedulingPolicy.search_deadline_s,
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
    """A partition's placement strategy, in place of the site's."""

    policy = models.ForeignKey(Policy, on_delete=models.CASCADE, related_name="+")
    partition = models.OneToOneField(Partition, on_delete=models.CASCADE, related_name="+")
    strategy = models.CharField(max_length=40, choices=strategy_choices)

    class Meta:
        verbose_name = "partition with a strategy of its own"
        verbose_name_plural = "partitions with a strategy of their own"

    def __str__(self) -> str:
        return f"{self.partition}: {self.strategy}"


class PinRule(models.Model):
    """A rule that puts chosen roles of chosen jobs on a labelled node. The first match applies."""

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
        """The roles, where “parameter server” means what it does on the Submit page."""
        roles = frozenset(" ".join(role.lower().split()) for role in self.roles.split(",")) - {""}
        is_spelled_out = not roles.isdisjoint({"parameter server", "parameter servers"})
        return roles | {tasks.PARAMETER_SERVER} if is_spelled_out else roles


class PriorityPolicy(SingleRow):
    """The weights of the factors in a job's priority."""

    fairshare = models.PositiveIntegerField("fair share", default=Weights().fairshare)
    age = models.PositiveIntegerField(default=Weights().age)
    size = models.PositiveIntegerField("job size", default=Weights().size)
    partition = models.PositiveIntegerField(default=Weights().partition)
    qos = models.PositiveIntegerField("QOS", default=Weights().qos)
    max_age_s = models.PositiveIntegerField(
        "full age (s)",
        default=SchedulingPolicy.max_age_s,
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
    """The settings for backfill, queue length, preemption and time slices."""

    class PreemptBy(models.TextChoices):
        OFF = "off", "off"
        TIER = "tier", "tier: a job may preempt those in partitions of a lower tier"
        QOS = "qos", "QOS: a job may preempt those whose QOS has a lower priority"

    class Repack(models.TextChoices):
        FEWEST = "fewest", "fewest rows"
        SLURM = "slurm", "Slurm's first fit"

    max_reservations = models.PositiveIntegerField(
        "backfill depth",
        default=SchedulingPolicy.max_reservations,
        validators=between(0, 10_000),
        help_text="This many waiting jobs get a reservation, and so an estimate. With 0, small "
        "jobs can keep a large one waiting for ever.",
    )
    backfills = models.BooleanField(
        "backfill",
        default=SchedulingPolicy.backfills,
        help_text="Otherwise no job passes one that waits in its partition.",
    )
    max_waiting = models.PositiveIntegerField(
        "waiting jobs per user",
        default=100_000,
        validators=between(1, 10**7),
        help_text="More are refused. An array counts as one.",
    )
    preempt_by = models.CharField(
        max_length=20,
        choices=PreemptBy,
        default=SchedulingPolicy.preempt_by,
        help_text="Only jobs whose partition or QOS has a preempt mode are ever preempted.",
    )
    slices_time = models.BooleanField(
        "take turns", default=True, help_text="Otherwise jobs that share cores run together."
    )
    slice_s = models.PositiveIntegerField(
        "time slice (s)", default=SchedulingPolicy.slice_s, validators=between(5, 65533)
    )
    repack = models.CharField(
        max_length=20,
        choices=Repack,
        default=SchedulingPolicy.repack,
        help_text="How jobs are moved between rows after one has ended.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "backfill, preemption and time slices"

    def __str__(self) -> str:
        return "Backfill, preemption and time slices"


class Retention(SingleRow):
    """How long logs and ended jobs are kept."""

    logs_days = models.PositiveIntegerField(
        "keep logs for (days)",
        null=True,
        blank=True,
        validators=between(1, 36500),
        help_text="From the end of a run. Empty means for ever.",
    )
    history_days = models.PositiveIntegerField(
        "keep ended jobs and Lab runs for (days)",
        null=True,
        blank=True,
        validators=between(1, 36500),
        help_text="Empty means for ever. Usage, reports and the audit log always stay.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "pruning"

    def __str__(self) -> str:
        return "Pruning"
