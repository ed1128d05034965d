"""Reads of logins and their tokens.

Every app imports `people`, so the two models that it reads from others are found by label.
"""

from django.apps import apps
from django.conf import settings
from django.db.models import QuerySet
from django.template.defaultfilters import pluralize
from django.utils import timezone
from knox.models import AuthToken

from people.models import User


def active_admins() -> QuerySet[User]:
    return User.objects.filter(is_active=True, is_superuser=True)


def working_tokens(user: User) -> QuerySet[AuthToken]:
    """Return the user's tokens that have not expired, newest first."""
    tokens = AuthToken.objects.filter(user=user).exclude(expiry__lt=timezone.now())
    return tokens.order_by("-created")


def why_name_is_fixed(user: User) -> str | None:
    """Return why the login can be neither renamed nor deleted, or None if it can.

    Jobs, reports and the share tree all know a user by name.
    """
    if jobs := user.jobs.count():
        return f"{user} has {jobs:,} job{pluralize(jobs)} on record."
    if apps.get_model("scheduling.UsageTotal").objects.filter(association__user=user).exists():
        return f"{user} has usage in the reports."
    associations = user.associations.filter(is_removed=False)
    if accounts := sorted(set(associations.values_list("parent__name", flat=True))):
        return f"{user} is in the share tree, under {', '.join(accounts)}. Remove them there first."
    return None


def why_unreachable(user: User) -> list[str]:
    """Return a warning if the user's notices would not be mailed, unless they chose a webhook."""
    if user.webhook_url and not user.email:
        return []
    if not settings.HAS_MAIL_SERVER:
        return ["This site has no mail server, so notices and --mail-type send no mail."]
    return [] if user.email else ["Notices need a mail address or a webhook. Set one on Account."]


def slurm_mode() -> str:
    """Return `mirror` or `manage`, or nothing if no Slurm is attached."""
    return apps.get_model("cluster.SlurmLink").current().mode
