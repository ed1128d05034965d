"""The app's start-up: its topics, its signals and the root account."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core.management.color import no_style
from django.db import connections
from django.db.models.signals import post_delete, post_migrate


class FairShareConfig(AppConfig):
    name = "fairshare"
    verbose_name = "Fair share"

    def ready(self) -> None:
        from fairshare.web import topics

        topics.register_all()
        post_migrate.connect(_create_root_account, sender=self)
        # Deleting a login takes it off the accounts that it coordinates.
        post_delete.connect(_bump_tree_revision, sender=settings.AUTH_USER_MODEL)


def _bump_tree_revision(**_: Any) -> None:
    from fairshare.models import TREE
    from live.revisions import bump

    bump(TREE)


def _create_root_account(using: str, apps: Any = None, **_: Any) -> None:
    from fairshare.algorithms.tree import ROOT
    from fairshare.models import ROOT_ID, Association

    model = apps.get_model("fairshare", "Association") if apps else Association
    _root, is_new = model.objects.using(using).get_or_create(pk=ROOT_ID, defaults={"name": ROOT})
    # PostgreSQL does not count an id that was given to it.
    for statement in connections[using].ops.sequence_reset_sql(
        no_style(), [model] if is_new else []
    ):
        with connections[using].cursor() as cursor:
            cursor.execute(statement)
