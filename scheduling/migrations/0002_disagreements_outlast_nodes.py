import django.db.models.deletion
from django.db import migrations, models


def copy_node_names(apps, schema_editor):
    nodes = apps.get_model("cluster", "Node").objects.filter(pk=models.OuterRef("node"))
    disagreements = apps.get_model("scheduling", "Disagreement").objects
    disagreements.using(schema_editor.connection.alias).update(
        node_name=models.Subquery(nodes.values("name"))
    )


class Migration(migrations.Migration):
    dependencies = [
        ("cluster", "0002_all_nodes_and_retired_partitions"),
        ("scheduling", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="disagreement",
            name="node_name",
            field=models.CharField(
                default="", help_text="It outlasts a retired node.", max_length=150
            ),
            preserve_default=False,
        ),
        migrations.AlterField(
            model_name="disagreement",
            name="node",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="disagreements",
                to="cluster.node",
            ),
        ),
        migrations.RunPython(copy_node_names, migrations.RunPython.noop),
    ]
