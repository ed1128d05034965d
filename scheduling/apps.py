"""The scheduling app, which registers its live topics when Django starts."""

from django.apps import AppConfig


class SchedulingConfig(AppConfig):
    name = "scheduling"

    def ready(self) -> None:
        from scheduling.web import topics

        topics.register_all()
