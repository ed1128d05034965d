"""The settings for mail and webhooks, from the variables that describe them."""

import os
import socket
from email.utils import parseaddr
from typing import Any, Final
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from notices.algorithms.hosts import Host, parse_hosts

MAIL_PORTS: Final = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


def mail_server() -> dict[str, Any]:
    """Return Django's settings for the mail server, or none if the site has none."""
    if not (url := os.environ.get("SHAREWOOD_EMAIL_URL", "").strip()):
        return {}
    try:
        port, parsed = MAIL_PORTS[urlsplit(url).scheme], environ.Env.email_url_config(url)
    except (KeyError, ValueError):
        port, parsed = 0, {}
    if not parsed.get("EMAIL_HOST"):
        # The URL may hold a password, so it is not repeated.
        raise ImproperlyConfigured(
            "SHAREWOOD_EMAIL_URL is like smtp://HOST:PORT or smtp+tls://USER:PASSWORD@HOST:PORT, "
            "and may also begin with smtp+ssl."
        )
    return parsed | {"EMAIL_PORT": parsed["EMAIL_PORT"] or port}


def mail_sender(public_url: str) -> str:
    if not (sender := os.environ.get("SHAREWOOD_EMAIL_FROM", "").strip()):
        return f"Sharewood <sharewood@{urlsplit(public_url).hostname or socket.gethostname()}>"
    if "@" not in parseaddr(sender)[1] or not sender.isprintable():
        raise ImproperlyConfigured(f"SHAREWOOD_EMAIL_FROM is like gpu@example.edu, not {sender!r}.")
    return sender


def webhook_hosts() -> list[Host]:
    try:
        return parse_hosts(os.environ.get("SHAREWOOD_WEBHOOK_HOSTS", ""))
    except ValueError as error:
        raise ImproperlyConfigured(
            f"SHAREWOOD_WEBHOOK_HOSTS is like hooks.slack.com,chat:8065, not {str(error)!r}."
        ) from None
