from django.db import migrations, models


def mark_old_supervisors(apps, schema_editor):
    runs = apps.get_model("scheduling", "Run").objects
    runs.filter(ended_at=None, engine="local").update(has_fixed_limit=True)


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0002_disagreements_outlast_nodes"),
    ]

    operations = [
        migrations.AddField(
            model_name="dependency",
            name="index",
            field=models.PositiveIntegerField(
                help_text="If only that element is awaited.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="begin_at",
            field=models.DateTimeField(help_text="It does not start before this.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="changes",
            field=models.PositiveIntegerField(
                default=0, help_text="How often it has been changed."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="notify",
            field=models.JSONField(default=list, help_text="The events that its owner is told of."),
        ),
        migrations.AddField(
            model_name="job",
            name="timeout_requeues",
            field=models.PositiveSmallIntegerField(
                default=0, help_text="How often it may run again after reaching its time limit."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="timeouts_requeued",
            field=models.PositiveSmallIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="has_fixed_limit",
            field=models.BooleanField(
                default=False, help_text="Its supervisor is too old to learn of a new time limit."
            ),
        ),
        migrations.RunPython(mark_old_supervisors, migrations.RunPython.noop),
    ]
