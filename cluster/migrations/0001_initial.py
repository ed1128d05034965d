import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import cluster.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Census",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(null=True)),
                ("mean_flops", models.FloatField(default=3000000000.0)),
                ("deviation_flops", models.FloatField(default=1000000000.0)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="ClassPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "window",
                    models.PositiveIntegerField(
                        default=100,
                        help_text="How many waiting jobs with a class type the planner considers at a time.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000000),
                        ],
                        verbose_name="window size",
                    ),
                ),
                (
                    "weight_fine",
                    models.FloatField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="weight of fine",
                    ),
                ),
                (
                    "weight_coarse",
                    models.FloatField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="weight of coarse",
                    ),
                ),
                (
                    "weight_gpu_fine",
                    models.FloatField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="weight of gpu-fine",
                    ),
                ),
                (
                    "weight_gpu_coarse",
                    models.FloatField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="weight of gpu-coarse",
                    ),
                ),
                (
                    "census_period_s",
                    models.PositiveIntegerField(
                        default=86400,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100000000),
                        ],
                        verbose_name="time between censuses (s)",
                    ),
                ),
                (
                    "fastest_flops",
                    models.FloatField(
                        default=1e18,
                        validators=[
                            django.core.validators.MinValueValidator(100000000.0),
                            django.core.validators.MaxValueValidator(1e24),
                        ],
                        verbose_name="highest believable speed (FLOPS)",
                    ),
                ),
                (
                    "strikes",
                    models.PositiveSmallIntegerField(
                        default=3,
                        help_text="A node that is outvoted this often is drained. With 0, none ever is.",
                        verbose_name="disagreements before draining",
                    ),
                ),
            ],
            options={
                "verbose_name": "host class window and census",
                "verbose_name_plural": "host class window and census",
            },
        ),
        migrations.CreateModel(
            name="MachinePolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kept_cpus",
                    models.PositiveIntegerField(default=0, verbose_name="cores kept back"),
                ),
                (
                    "kept_memory_mib",
                    models.PositiveIntegerField(default=0, verbose_name="memory kept back (MiB)"),
                ),
                (
                    "kept_gpus",
                    models.CharField(
                        blank=True,
                        help_text="Their indexes, as nvidia-smi shows them.",
                        max_length=1000,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[0-9, ]*$", "Give indexes, such as 0, 3."
                            )
                        ],
                        verbose_name="GPUs kept back",
                    ),
                ),
                (
                    "idle_after_s",
                    models.PositiveIntegerField(
                        default=900,
                        help_text="A GPU that a job holds, and has not used for this long, is flagged.",
                        verbose_name="idle after (s)",
                    ),
                ),
            ],
            options={
                "verbose_name": "this machine",
                "verbose_name_plural": "this machine",
            },
        ),
        migrations.CreateModel(
            name="Node",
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
                    "engine",
                    models.CharField(
                        choices=[
                            ("simulated", "simulated"),
                            ("local", "local"),
                            ("slurm", "slurm"),
                        ],
                        default="simulated",
                        max_length=20,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("up", "up"), ("drained", "drained"), ("down", "down")],
                        default="up",
                        help_text="Only a node that is up takes new jobs. Those already on it run on.",
                        max_length=20,
                    ),
                ),
                (
                    "reason",
                    models.CharField(blank=True, help_text="Why it is not up.", max_length=300),
                ),
                (
                    "cpus",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(8192),
                        ],
                        verbose_name="cores",
                    ),
                ),
                (
                    "memory_mib",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1073741824),
                        ],
                        verbose_name="memory (MiB)",
                    ),
                ),
                (
                    "rack",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "domain",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                ("labels", models.JSONField(blank=True, default=list)),
                (
                    "os",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "cpu_vendor",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "cpu_model",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "cpu_arch",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "gpu_arch",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "driver",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "flops",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1e24),
                        ],
                    ),
                ),
                (
                    "fault_rate",
                    models.FloatField(
                        default=0,
                        help_text="If it is simulated, the chance that a run on it gives a wrong result.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                    ),
                ),
                (
                    "is_quarantined",
                    models.BooleanField(
                        default=False,
                        editable=False,
                        help_text="It was drained for giving wrong results.",
                    ),
                ),
                ("is_closed_by_slurm", models.BooleanField(default=False, editable=False)),
                (
                    "is_discovered",
                    models.BooleanField(
                        default=False,
                        editable=False,
                        help_text="Its hardware is read again at each start.",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Partition",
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
                    "engine",
                    models.CharField(
                        choices=[
                            ("simulated", "simulated"),
                            ("local", "local"),
                            ("slurm", "slurm"),
                        ],
                        default="simulated",
                        max_length=20,
                    ),
                ),
                (
                    "is_default",
                    models.BooleanField(
                        default=False,
                        help_text="Tried first for a job that names no partition.",
                        verbose_name="default",
                    ),
                ),
                (
                    "max_time_s",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Empty means no limit.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="longest time limit (s)",
                    ),
                ),
                (
                    "default_time_s",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="For a job that gives none. Empty means the longest that it may have.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="default time limit (s)",
                    ),
                ),
                ("allowed_accounts", models.JSONField(blank=True, default=list)),
                (
                    "oversubscribe",
                    models.CharField(
                        default="NO",
                        help_text="NO; EXCLUSIVE for whole nodes; YES:n for up to n jobs on a core if they ask to share; FORCE:n for that whether they ask or not.",
                        max_length=20,
                    ),
                ),
                (
                    "preempt_mode",
                    models.CharField(
                        choices=[
                            ("off", "off: its jobs are never preempted"),
                            (
                                "suspend",
                                "suspend: they lend their cores, and keep their memory and GPUs",
                            ),
                            ("requeue", "requeue: they stop, and start again later"),
                            ("cancel", "cancel"),
                        ],
                        default="off",
                        max_length=20,
                    ),
                ),
                (
                    "grace_s",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="How long a preempted job has between SIGTERM and SIGKILL, to save its work.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="grace time (s)",
                    ),
                ),
                (
                    "priority_tier",
                    models.PositiveSmallIntegerField(
                        default=1,
                        help_text="Jobs of a higher tier are considered first, whatever their priority.",
                    ),
                ),
                (
                    "priority_factor",
                    models.PositiveSmallIntegerField(
                        default=1,
                        help_text="As a fraction of the largest, this is the priority's partition factor.",
                    ),
                ),
                (
                    "billing_per_gpu",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                    ),
                ),
                (
                    "billing_per_core",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                    ),
                ),
                (
                    "billing_per_gib",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000.0),
                        ],
                        verbose_name="billing per GiB",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="SlurmLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("mirror", "mirror: Slurm decides"),
                            ("manage", "manage: Sharewood decides, and Slurm runs the jobs"),
                        ],
                        max_length=20,
                    ),
                ),
                ("cluster", models.CharField(max_length=150)),
                ("version", models.CharField(max_length=40)),
                ("programs", models.TextField(verbose_name="folder of its commands")),
                ("conf", models.TextField(blank=True, verbose_name="SLURM_CONF")),
                (
                    "site",
                    models.CharField(
                        help_text="Marks the jobs that this site submits.", max_length=20
                    ),
                ),
                (
                    "period_s",
                    models.PositiveIntegerField(
                        default=10,
                        help_text="At most. When Slurm is slow, Sharewood waits nine times as long as it took.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3600),
                        ],
                        verbose_name="read every (s)",
                    ),
                ),
                (
                    "writes_back",
                    models.BooleanField(
                        default=False,
                        help_text="The service's Unix user must be an operator or an admin in Slurm.",
                        verbose_name="write share edits back",
                    ),
                ),
                (
                    "hides_names",
                    models.BooleanField(
                        default=False, verbose_name="hide the names of other people's jobs"
                    ),
                ),
                ("read_at", models.DateTimeField(null=True, verbose_name="last reading")),
                ("history_until", models.DateTimeField(null=True)),
                (
                    "problem",
                    models.TextField(blank=True, help_text="Why the last attempt to read failed."),
                ),
                (
                    "warnings",
                    models.TextField(blank=True, verbose_name="passed over in the last reading"),
                ),
            ],
            options={
                "verbose_name": "link to Slurm",
                "verbose_name_plural": "link to Slurm",
            },
        ),
        migrations.CreateModel(
            name="HostClass",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "type",
                    models.CharField(
                        choices=[
                            ("fine", "fine"),
                            ("coarse", "coarse"),
                            ("gpu-fine", "gpu-fine"),
                            ("gpu-coarse", "gpu-coarse"),
                        ],
                        max_length=20,
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("traits", models.TextField()),
                (
                    "credit",
                    models.FloatField(default=0, help_text="Of its nodes, at the last census."),
                ),
            ],
            options={
                "verbose_name_plural": "host classes",
                "ordering": ["type", "number"],
                "constraints": [
                    models.UniqueConstraint(fields=("type", "number"), name="one_class_per_number")
                ],
            },
        ),
        migrations.CreateModel(
            name="NodeCredit",
            fields=[
                (
                    "node",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="credit",
                        serialize=False,
                        to="cluster.node",
                    ),
                ),
                ("average", models.FloatField(help_text="Per day.")),
                ("updated_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="node",
            name="host_classes",
            field=models.ManyToManyField(
                editable=False, related_name="nodes", to="cluster.hostclass"
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="partitions",
            field=models.ManyToManyField(blank=True, related_name="nodes", to="cluster.partition"),
        ),
        migrations.CreateModel(
            name="MaintenanceWindow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("reason", models.CharField(max_length=300)),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                (
                    "nodes",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Choose none to close them all.",
                        related_name="+",
                        to="cluster.node",
                    ),
                ),
            ],
            options={
                "ordering": ["starts_at"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("ends_at__gt", models.F("starts_at"))),
                        name="maintenance_ends_after_it_starts",
                        violation_error_message="It must end after it starts.",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Gpu",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("index", models.PositiveSmallIntegerField()),
                (
                    "model",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "memory_mib",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1073741824),
                        ],
                        verbose_name="memory (MiB)",
                    ),
                ),
                ("uuid", models.CharField(blank=True, max_length=150, verbose_name="UUID")),
                (
                    "fault_rate",
                    models.FloatField(
                        default=0,
                        help_text="If it is simulated, the chance that a run on it gives a wrong result.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                    ),
                ),
                (
                    "outsider",
                    models.TextField(
                        blank=True,
                        editable=False,
                        help_text="The process from outside Sharewood that is using it.",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="gpus",
                        to="cluster.node",
                    ),
                ),
            ],
            options={
                "verbose_name": "GPU",
                "ordering": ["node_id", "index"],
                "constraints": [
                    models.UniqueConstraint(fields=("node", "index"), name="one_gpu_per_index")
                ],
            },
        ),
    ]
