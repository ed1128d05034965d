"""What lets a long-lived connection stay: it is checked again and again."""

from collections.abc import Collection
from typing import NamedTuple

from django.contrib.sessions.models import Session
from django.utils import timezone
from knox.models import AuthToken

from people.models import User


class Pass(NamedTuple):
    user: int
    is_admin: bool
    password: str
    """Its hash."""
    session: str = ""
    token: str = ""
    """Its digest."""


def lapsed(passes: Collection[Pass]) -> set[Pass]:
    now = timezone.now()
    users = User.objects.filter(id__in={own.user for own in passes}, is_active=True)
    sessions = Session.objects.filter(pk__in={own.session for own in passes}, expire_date__gt=now)
    tokens = AuthToken.objects.filter(pk__in={own.token for own in passes}).exclude(expiry__lt=now)
    standing = set(users.values_list("id", "is_superuser", "password"))
    keys = {*sessions.values_list("pk", flat=True), *tokens.values_list("pk", flat=True)}
    return {
        own for own in passes if own[:3] not in standing or (own.session or own.token) not in keys
    }
