from django.db import migrations, models


def mark_windows_of_all_nodes(apps, schema_editor):
    """A window with no nodes used to close them all."""
    windows = apps.get_model("cluster", "MaintenanceWindow").objects
    windows.using(schema_editor.connection.alias).filter(nodes=None).update(closes_all=True)


def end_overruled_quarantines(apps, schema_editor):
    """A node used to stay marked as drained for disagreements after an admin set its state."""
    nodes = apps.get_model("cluster", "Node").objects.using(schema_editor.connection.alias)
    nodes.exclude(state="drained", reason__startswith="Outvoted ").update(is_quarantined=False)


class Migration(migrations.Migration):
    dependencies = [("cluster", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="maintenancewindow",
            name="closes_all",
            field=models.BooleanField(
                default=False,
                help_text="This includes any that are added later.",
                verbose_name="all nodes",
            ),
        ),
        migrations.AlterField(
            model_name="maintenancewindow",
            name="nodes",
            field=models.ManyToManyField(blank=True, related_name="+", to="cluster.node"),
        ),
        migrations.AddField(
            model_name="partition",
            name="is_retired",
            field=models.BooleanField(
                default=False,
                editable=False,
                help_text="It is kept only for the jobs that it once had.",
            ),
        ),
        migrations.AlterField(
            model_name="node",
            name="partitions",
            field=models.ManyToManyField(
                blank=True,
                limit_choices_to={"is_retired": False},
                related_name="nodes",
                to="cluster.partition",
            ),
        ),
        migrations.RunPython(mark_windows_of_all_nodes, migrations.RunPython.noop),
        migrations.RunPython(end_overruled_quarantines, migrations.RunPython.noop),
    ]
