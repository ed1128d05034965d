from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class FairShareConfig(AppConfig):
    name = "fairshare"
    verbose_name = "Fair share"

    def ready(self) -> None:
        from fairshare.web import topics

        topics.register_all()
        post_migrate.connect(_plant_root, sender=self)


def _plant_root(apps: Any = None, **_: Any) -> None:
    from fairshare.algorithms.tree import ROOT
    from fairshare.models import ROOT_ID, Association

    model = apps.get_model("fairshare", "Association") if apps else Association
    model.objects.get_or_create(pk=ROOT_ID, defaults={"name": ROOT})
