from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("people", "0001_initial"),
    ]

    operations = [
        migrations.AlterModelManagers(
            name="user",
            managers=[],
        ),
        migrations.AddField(
            model_name="user",
            name="deleted_name",
            field=models.CharField(
                blank=True,
                editable=False,
                help_text="Its name when it was deleted.",
                max_length=150,
            ),
        ),
        migrations.AlterConstraint(
            model_name="user",
            name="one_user_per_identity",
            constraint=models.UniqueConstraint(
                condition=models.Q(("oidc_subject", ""), _negated=True),
                fields=("oidc_subject",),
                name="one_user_per_identity",
                violation_error_message="Another login has that identity at the provider.",
            ),
        ),
    ]
