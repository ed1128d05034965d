"""The credentials of long-lived connections, which are checked again and again."""

from collections.abc import Collection
from typing import NamedTuple

from django.contrib.sessions.models import Session
from django.utils import timezone
from knox.models import AuthToken

from people.models import User


class Credential(NamedTuple):
    """The user's rights and credentials as they were when a connection was admitted."""

    user: int
    is_admin: bool
    password: str
    """The password's hash."""
    session: str = ""
    token: str = ""
    """The token's digest."""


def revoked(passes: Collection[Credential]) -> set[Credential]:
    """Return the passes whose user was barred or changed, or whose session or token has ended."""
    now = timezone.now()
    users = User.objects.filter(id__in={credential.user for credential in passes}, is_active=True)
    sessions = Session.objects.filter(
        pk__in={credential.session for credential in passes}, expire_date__gt=now
    )
    tokens = AuthToken.objects.filter(pk__in={credential.token for credential in passes}).exclude(
        expiry__lt=now
    )
    active_users = set(users.values_list("id", "is_superuser", "password"))
    valid_keys = {*sessions.values_list("pk", flat=True), *tokens.values_list("pk", flat=True)}
    return {
        credential
        for credential in passes
        if credential[:3] not in active_users
        or (credential.session or credential.token) not in valid_keys
    }
