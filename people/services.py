"""Writes of logins, tokens and the audit log."""

import logging
from collections.abc import Collection
from datetime import timedelta
from typing import Final

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.tokens import default_token_generator
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode
from knox.models import AuthToken

from people.models import AuditEntry, User

log = logging.getLogger(__name__)

TOKEN_DAYS: Final = 365


def audit(*, actor: User | None, subject: str, summary: str) -> None:
    """Add an entry to the audit log, and to the server's log once the transaction commits."""
    AuditEntry.objects.create(actor=actor, subject=subject, summary=summary)
    transaction.on_commit(
        lambda: log.info("%s, by %s: %r", subject, actor or "the server", summary)
    )


@transaction.atomic
def enable_login(
    *, name: str, admin: bool, can_run: bool, password: str, unix_user: str = ""
) -> User:
    """Create the user, or open the login of one who exists. It takes no right away."""
    user = User.objects.filter(username=name).first()
    if user is None:
        user = User(username=name)
        user.set_unusable_password()
        user.full_clean()
    user.is_active = True
    user.is_superuser = user.is_staff = user.is_superuser or admin
    user.can_run |= can_run
    user.unix_user = unix_user or user.unix_user
    if password:
        user.set_password(password)
    user.save()
    rights = "an admin" if user.is_admin else "may run commands" if user.can_run else "a user"
    audit(actor=None, subject="people", summary=f"Opened the login of {name} ({rights}).")
    return user


def ids_for_names(names: Collection[str]) -> dict[str, int]:
    """Create the named users that are missing, and return every user's id by name.

    A user made here cannot log in until an admin says so.
    """
    known = set(User.objects.values_list("username", flat=True))
    User.objects.bulk_create(
        User(username=name, is_active=False, password=UNUSABLE_PASSWORD_PREFIX)
        for name in dict.fromkeys(names)
        if name not in known
    )
    return dict(User.objects.values_list("username", "id"))


def user_named(name: str) -> User:
    """Return the user with this name, or raise ValidationError."""
    try:
        return User.objects.get(username=name)
    except User.DoesNotExist:
        raise ValidationError(f"There is no user {name!r}. `sharewood adduser` adds one.") from None


@transaction.atomic
def issue_token(*, user: User, actor: User | None = None, days: int = TOKEN_DAYS) -> str:
    _check_is_active(user)
    _, token = AuthToken.objects.create(user, timedelta(days=days))
    audit(actor=actor, subject="people", summary=f"Issued an API token to {user}, for {days} days.")
    return token


@transaction.atomic
def revoke_tokens(tokens: QuerySet[AuthToken], *, actor: User) -> None:
    for token in tokens:
        audit(
            actor=actor,
            subject="people",
            summary=f"Revoked token {token.token_key} of {token.user}.",
        )
    tokens.delete()


@transaction.atomic
def deactivate(ids: Collection[int]) -> None:
    """Deactivate the users, and delete their tokens and sessions.

    Otherwise letting them in again would revive a stolen one.
    """
    User.objects.filter(id__in=ids).update(is_active=False)
    AuthToken.objects.filter(user__in=ids).delete()
    session_user_ids = set(map(str, ids))
    for session in Session.objects.all():
        if session.get_decoded().get(SESSION_KEY) in session_user_ids:
            session.delete()


def invitation_path(*, user: User, actor: User | None) -> str:
    """Return the path at which the user can set a password: once, and within three days."""
    _check_is_active(user)
    audit(actor=actor, subject="people", summary=f"Made a link for {user} to set a password.")
    key = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("welcome", args=[key, default_token_generator.make_token(user)])


def _check_is_active(user: User) -> None:
    if not user.is_active:
        raise ValidationError(f"{user} may not log in yet. `sharewood adduser {user}` allows it.")
