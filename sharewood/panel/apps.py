"""Puts our admin site in the place of Django's."""

from django.contrib.admin.apps import AdminConfig


class PanelConfig(AdminConfig):
    default_site = "sharewood.panel.site.Panel"
