import django.core.validators
import django.utils.timezone
from django.db import migrations, models

import cluster.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Association",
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
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "partition",
                    models.CharField(
                        blank=True, max_length=150, validators=[cluster.models.validate_name]
                    ),
                ),
                (
                    "shares",
                    models.PositiveIntegerField(
                        default=1, help_text="Empty means `parent`.", null=True
                    ),
                ),
                ("description", models.TextField(blank=True)),
                ("organization", models.TextField(blank=True)),
                (
                    "options",
                    models.JSONField(blank=True, default=dict, verbose_name="limits and QOS"),
                ),
                (
                    "is_default",
                    models.BooleanField(default=False, verbose_name="the user's default"),
                ),
                ("usage", models.FloatField(default=0, verbose_name="own usage")),
                (
                    "slurm_fairshare",
                    models.FloatField(help_text="As sshare gives it, on a mirror.", null=True),
                ),
                ("is_removed", models.BooleanField(default=False, verbose_name="removed")),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Draft",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stored_changes", models.JSONField(default=list)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Edit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stored_changes", models.JSONField(default=list)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("note", models.TextField(blank=True)),
                ("size", models.PositiveIntegerField()),
                (
                    "lines",
                    models.JSONField(help_text="The first changes, in the words of their time."),
                ),
                (
                    "not_taken",
                    models.JSONField(default=list, help_text="What Slurm refused or left undone."),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="GpuTime",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gpu_milli_s", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="Ledger",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("decayed_until", models.DateTimeField(null=True)),
                ("reset_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Qos",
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
                    "priority",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="As a fraction of the largest, this is the priority's QOS factor.",
                    ),
                ),
                ("options", models.JSONField(blank=True, default=dict, verbose_name="limits")),
                (
                    "preempt_mode",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("off", "off: its jobs are never preempted"),
                            (
                                "suspend",
                                "suspend: they lend their cores, and keep their memory and GPUs",
                            ),
                            ("requeue", "requeue: they stop, and start again later"),
                            ("cancel", "cancel"),
                        ],
                        help_text="Under preemption by QOS. Empty means the mode and grace time of the partition.",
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
            ],
            options={
                "verbose_name": "QOS",
                "verbose_name_plural": "QOS",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="SharePolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "half_life_s",
                    models.PositiveIntegerField(
                        default=604800,
                        help_text="Usage halves in this time. A week is 604800; 0 turns decay off.",
                        verbose_name="half-life (s)",
                    ),
                ),
                (
                    "ties",
                    models.CharField(
                        choices=[("documented", "documented"), ("slurm", "slurm")],
                        default="documented",
                        help_text="“documented” merges tied accounts. “slurm” gives Slurm's own digits, in which stored order decides between them.",
                        max_length=20,
                    ),
                ),
                (
                    "period_s",
                    models.PositiveIntegerField(
                        default=10,
                        help_text="How often jobs are charged and ranks follow. Totals do not depend on it.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3600),
                        ],
                        verbose_name="charge every (s)",
                    ),
                ),
            ],
            options={
                "verbose_name": "usage and decay",
                "verbose_name_plural": "usage and decay",
            },
        ),
        migrations.CreateModel(
            name="ShareSample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("arrays", models.BinaryField()),
            ],
            options={
                "ordering": ["at"],
            },
        ),
    ]
