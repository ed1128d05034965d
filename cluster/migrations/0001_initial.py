import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import cluster.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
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
                        choices=[("simulated", "simulated"), ("local", "local")],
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
                        choices=[("gpu-fine", "gpu-fine"), ("gpu-coarse", "gpu-coarse")],
                        max_length=20,
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("traits", models.TextField()),
            ],
            options={
                "verbose_name_plural": "host classes",
                "ordering": ["type", "number"],
                "constraints": [
                    models.UniqueConstraint(fields=("type", "number"), name="one_class_per_number"),
                    models.UniqueConstraint(fields=("type", "traits"), name="one_class_per_traits"),
                ],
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
                        choices=[("simulated", "simulated"), ("local", "local")],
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
                    "host_classes",
                    models.ManyToManyField(
                        editable=False, related_name="nodes", to="cluster.hostclass"
                    ),
                ),
                (
                    "partitions",
                    models.ManyToManyField(
                        blank=True, related_name="nodes", to="cluster.partition"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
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
