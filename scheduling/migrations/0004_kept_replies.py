from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0003_changing_jobs"),
    ]

    operations = [
        migrations.CreateModel(
            name="KeptReply",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "digest",
                    models.CharField(help_text="Of the request.", max_length=64, unique=True),
                ),
                (
                    "sealed",
                    models.TextField(blank=True, help_text="Only the same request can decrypt it."),
                ),
                ("at", models.DateTimeField(db_index=True)),
            ],
            options={
                "verbose_name_plural": "kept replies",
            },
        ),
    ]
