import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import cluster.models
import scheduling.models.policy


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("cluster", "0001_initial"),
        ("fairshare", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="JobShape",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("stored_groups", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="LastCycle",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(null=True)),
                ("arrays", models.BinaryField(default=b"")),
                ("reasons", models.JSONField(default=list)),
                ("reservations", models.JSONField(default=list)),
                (
                    "nodes_revision",
                    models.BigIntegerField(default=0, help_text="Reservations number its nodes."),
                ),
                (
                    "slots_in_use",
                    models.JSONField(
                        default=list, help_text="Of the window: type, class and count."
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="LoadSample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("gpus_used", models.FloatField()),
                ("gpus", models.PositiveIntegerField()),
                ("running", models.PositiveIntegerField()),
                ("waiting", models.PositiveIntegerField()),
            ],
            options={
                "ordering": ["at"],
            },
        ),
        migrations.CreateModel(
            name="PartitionRows",
            fields=[
                (
                    "partition",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="cluster.partition",
                    ),
                ),
                ("layout", models.JSONField(default=list, help_text="The job ids in each row.")),
                ("is_dirty", models.BooleanField(default=False)),
                ("turns", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "strategy",
                    models.CharField(
                        choices=scheduling.models.policy.strategy_choices,
                        default="bestfit",
                        max_length=40,
                    ),
                ),
                (
                    "distance_rack",
                    models.FloatField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="within a rack",
                    ),
                ),
                (
                    "distance_domain",
                    models.FloatField(
                        default=4,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="within a domain",
                    ),
                ),
                (
                    "distance_cluster",
                    models.FloatField(
                        default=40,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="between domains",
                    ),
                ),
                (
                    "search_evaluations",
                    models.PositiveIntegerField(
                        default=600,
                        help_text="The most placements that one search tries. Results repeat for a given count.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="evaluations",
                    ),
                ),
                (
                    "search_deadline_s",
                    models.FloatField(
                        default=2,
                        help_text="A safety stop, after which the search gives its best placement so far.",
                        validators=[
                            django.core.validators.MinValueValidator(0.01),
                            django.core.validators.MaxValueValidator(30),
                        ],
                        verbose_name="deadline (s)",
                    ),
                ),
            ],
            options={
                "verbose_name": "placement strategy",
                "verbose_name_plural": "placement strategy",
            },
        ),
        migrations.CreateModel(
            name="PriorityPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "fairshare",
                    models.PositiveIntegerField(default=100000, verbose_name="fair share"),
                ),
                ("age", models.PositiveIntegerField(default=100)),
                ("size", models.PositiveIntegerField(default=0, verbose_name="job size")),
                ("partition", models.PositiveIntegerField(default=10000)),
                ("qos", models.PositiveIntegerField(default=100000, verbose_name="QOS")),
                (
                    "max_age_s",
                    models.PositiveIntegerField(
                        default=604800,
                        help_text="A job that has waited this long gets the whole age weight.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(315360000),
                        ],
                        verbose_name="full age (s)",
                    ),
                ),
            ],
            options={
                "verbose_name": "priority weights",
                "verbose_name_plural": "priority weights",
            },
        ),
        migrations.CreateModel(
            name="QueuePolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "max_reservations",
                    models.PositiveIntegerField(
                        default=1000,
                        help_text="This many waiting jobs get a reservation, and so an estimate. With 0, small jobs can keep a large one waiting for ever.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="backfill depth",
                    ),
                ),
                (
                    "preempt_by",
                    models.CharField(
                        choices=[
                            ("off", "off"),
                            ("tier", "tier: a job may preempt those in partitions of a lower tier"),
                            ("qos", "QOS: a job may preempt those whose QOS has a lower priority"),
                        ],
                        default="tier",
                        help_text="Only jobs whose partition or QOS has a preempt mode are ever preempted.",
                        max_length=20,
                    ),
                ),
                (
                    "slices_time",
                    models.BooleanField(
                        default=True,
                        help_text="Otherwise jobs that share cores run together.",
                        verbose_name="take turns",
                    ),
                ),
                (
                    "slice_s",
                    models.PositiveIntegerField(
                        default=30,
                        validators=[
                            django.core.validators.MinValueValidator(5),
                            django.core.validators.MaxValueValidator(65533),
                        ],
                        verbose_name="time slice (s)",
                    ),
                ),
                (
                    "repack",
                    models.CharField(
                        choices=[("fewest", "fewest rows"), ("slurm", "Slurm's first fit")],
                        default="fewest",
                        help_text="How jobs are moved between rows after one has ended.",
                        max_length=20,
                    ),
                ),
            ],
            options={
                "verbose_name": "backfill, preemption and time slices",
                "verbose_name_plural": "backfill, preemption and time slices",
            },
        ),
        migrations.CreateModel(
            name="SlurmQueue",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("waits", models.JSONField(default=list)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("plain", "Plain"), ("array", "Array"), ("verified", "Verified")],
                        default="plain",
                        max_length=20,
                    ),
                ),
                (
                    "index",
                    models.PositiveIntegerField(help_text="Among its parent's members.", null=True),
                ),
                ("name", models.TextField()),
                (
                    "private_name",
                    models.TextField(blank=True, help_text="Its real one, while names are hidden."),
                ),
                (
                    "duration_s",
                    models.FloatField(
                        help_text="Stands in for the command if simulated.", null=True
                    ),
                ),
                ("time_limit_s", models.PositiveIntegerField(null=True)),
                ("nice", models.IntegerField(default=0)),
                (
                    "asked_use",
                    models.PositiveSmallIntegerField(
                        choices=[(0, "sole"), (1, "sharing"), (2, "whole nodes")],
                        default=0,
                        verbose_name="cores",
                    ),
                ),
                ("submitted_at", models.DateTimeField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("suspended", "suspended"),
                            ("cancelling", "cancelling"),
                            ("requeuing", "requeuing"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("timeout", "timeout"),
                        ],
                        db_index=True,
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("retries", models.PositiveSmallIntegerField(default=0)),
                ("retried", models.PositiveSmallIntegerField(default=0)),
                ("may_requeue", models.BooleanField(default=False, help_text="If a run is lost.")),
                ("hold", models.TextField(blank=True, help_text="Why it is held, if it is.")),
                ("cause", models.TextField(blank=True, help_text="Of its end.")),
                ("class_type", models.CharField(blank=True, max_length=20)),
                (
                    "class_number",
                    models.PositiveIntegerField(default=0, help_text="0 until it is committed."),
                ),
                ("replicas", models.PositiveSmallIntegerField(null=True)),
                ("quorum", models.PositiveSmallIntegerField(null=True)),
                ("verdict", models.CharField(blank=True, max_length=20)),
                ("array", models.TextField(blank=True)),
                (
                    "tally",
                    models.JSONField(
                        default=dict, help_text="How many elements are in each state."
                    ),
                ),
                (
                    "unfinished",
                    models.PositiveIntegerField(default=1, help_text="What submit limits count."),
                ),
                (
                    "needs_tending",
                    models.BooleanField(default=False, help_text="One of its members has changed."),
                ),
                (
                    "slurm_id",
                    models.CharField(
                        blank=True,
                        help_text="Only if Slurm decides for it.",
                        max_length=40,
                        verbose_name="id in Slurm",
                    ),
                ),
                (
                    "slurm_digest",
                    models.BigIntegerField(default=0, help_text="Of Slurm's last record of it."),
                ),
                ("command", models.TextField(blank=True)),
                ("stored_recipe", models.JSONField(default=dict)),
                (
                    "association",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="fairshare.association",
                    ),
                ),
                (
                    "held_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="members",
                        to="scheduling.job",
                    ),
                ),
                (
                    "partition",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="cluster.partition",
                    ),
                ),
                (
                    "qos",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        to="fairshare.qos",
                        verbose_name="QOS",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "shape",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.jobshape",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Disagreement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("gpus", models.JSONField(verbose_name="GPUs")),
                (
                    "is_alone",
                    models.BooleanField(
                        help_text="A replica with several nodes does not count towards draining any.",
                        verbose_name="only node",
                    ),
                ),
                ("is_cleared", models.BooleanField(default=False, verbose_name="cleared")),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="disagreements",
                        to="cluster.node",
                    ),
                ),
                (
                    "replica",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("condition", models.CharField(max_length=20)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependencies",
                        to="scheduling.job",
                    ),
                ),
                (
                    "on",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependants",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "dependencies",
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="JobEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("event", models.CharField(max_length=20)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("suspended", "suspended"),
                            ("cancelling", "cancelling"),
                            ("requeuing", "requeuing"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("timeout", "timeout"),
                        ],
                        max_length=20,
                    ),
                ),
                ("cause", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="history",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="PinRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=150, unique=True, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "name_pattern",
                    models.CharField(
                        blank=True,
                        help_text="Such as bench-*. Empty means any.",
                        max_length=150,
                        verbose_name="job name",
                    ),
                ),
                (
                    "roles",
                    models.CharField(
                        blank=True,
                        help_text="Such as: ps, measure. Empty means all of its tasks.",
                        max_length=1000,
                    ),
                ),
                (
                    "label",
                    models.CharField(
                        help_text="Such as name=special. The first node by name that has it is used, and is withheld from other work while a matching job waits or runs.",
                        max_length=150,
                        verbose_name="node label",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            (
                                "preferred",
                                "preferred: without such a node, place the job like any other",
                            ),
                            ("required", "required: without such a node, the job waits"),
                        ],
                        default="preferred",
                        max_length=20,
                    ),
                ),
                (
                    "account",
                    models.ForeignKey(
                        blank=True,
                        help_text="Jobs of this account, and of those below it.",
                        limit_choices_to={"is_removed": False, "user": None},
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="fairshare.association",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="PartitionStrategy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "strategy",
                    models.CharField(
                        choices=scheduling.models.policy.strategy_choices, max_length=40
                    ),
                ),
                (
                    "partition",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="cluster.partition",
                    ),
                ),
                (
                    "policy",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="scheduling.policy",
                    ),
                ),
            ],
            options={
                "verbose_name": "partition with a strategy of its own",
                "verbose_name_plural": "partitions with a strategy of their own",
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("attempt", models.PositiveIntegerField()),
                (
                    "engine",
                    models.CharField(
                        choices=[
                            ("simulated", "simulated"),
                            ("local", "local"),
                            ("slurm", "slurm"),
                            ("mirrored", "mirrored"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "engine_id",
                    models.CharField(blank=True, max_length=40, verbose_name="id in the engine"),
                ),
                (
                    "account",
                    models.CharField(help_text="As it was called at the start.", max_length=150),
                ),
                ("strategy", models.CharField(max_length=40)),
                ("network_cost", models.FloatField()),
                ("best_by_generation", models.JSONField(default=list)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("outcome", models.CharField(blank=True, max_length=20)),
                ("exit_code", models.IntegerField(null=True)),
                ("class_number", models.PositiveIntegerField(default=0)),
                ("digest", models.CharField(blank=True, max_length=64)),
                (
                    "idle_gpus",
                    models.JSONField(
                        default=list,
                        help_text="Those that are flagged now.",
                        verbose_name="idle GPUs",
                    ),
                ),
                (
                    "idle_gpu_s",
                    models.FloatField(default=0, verbose_name="held but idle (GPU-seconds)"),
                ),
                (
                    "use",
                    models.PositiveSmallIntegerField(
                        choices=[(0, "sole"), (1, "sharing"), (2, "whole nodes")],
                        verbose_name="cores",
                    ),
                ),
                ("suspended_at", models.DateTimeField(null=True)),
                (
                    "suspended_s",
                    models.FloatField(default=0, verbose_name="suspended before that (s)"),
                ),
                (
                    "displaced_by",
                    models.JSONField(default=list, help_text="The jobs that it is suspended for."),
                ),
                (
                    "stop_by",
                    models.DateTimeField(help_text="Set once it has been told to end.", null=True),
                ),
                ("gpu_milli", models.PositiveIntegerField(verbose_name="thousandths of GPUs")),
                ("cpus", models.PositiveIntegerField(verbose_name="core count")),
                ("gpu_milli_by_model", models.JSONField(default=dict)),
                ("billing_rate", models.FloatField(help_text="Usage per second.")),
                ("suspended_rate", models.FloatField(help_text="The same without its cores.")),
                (
                    "charged_until",
                    models.DateTimeField(help_text="Empty once it is charged in full.", null=True),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="scheduling.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task", models.CharField(max_length=160)),
                ("node_name", models.CharField(max_length=150)),
                ("cores", models.JSONField()),
                ("memory_mib", models.PositiveIntegerField(verbose_name="memory (MiB)")),
                ("gpus", models.JSONField(verbose_name="GPUs")),
                (
                    "gpu_milli",
                    models.PositiveSmallIntegerField(verbose_name="thousandths of each GPU"),
                ),
                (
                    "node",
                    models.ForeignKey(
                        help_text="Set only while the task holds it, so a busy node cannot be deleted.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="allocations",
                        to="cluster.node",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allocations",
                        to="scheduling.run",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="UsageSample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("memory_mib", models.PositiveIntegerField()),
                ("gpu_percent", models.FloatField(null=True)),
                ("gpu_memory_mib", models.PositiveIntegerField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="scheduling.run",
                    ),
                ),
            ],
            options={
                "ordering": ["at"],
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["parent", "state"], name="members_by_state"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("needs_tending", True)), fields=["id"], name="jobs_to_tend"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["slurm_id"], name="jobs_by_slurm_id"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                fields=("parent", "index"), name="one_member_per_index"
            ),
        ),
        migrations.AddConstraint(
            model_name="pinrule",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("account__isnull", False), ("user__isnull", False), _connector="OR"
                ),
                name="pin_rule_names_an_owner",
                violation_error_message="Choose an account or a user. With a job name alone, anyone could evict others by choosing that name.",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["id"], name="live_runs"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("charged_until__isnull", False)),
                fields=["id"],
                name="runs_to_charge",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                fields=("job", "attempt"), name="one_run_per_attempt"
            ),
        ),
    ]
