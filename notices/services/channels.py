"""Handing a message to the mail server or to a webhook. Nothing here touches the database."""

import smtplib
import ssl
from collections.abc import Sequence
from email.utils import parseaddr
from uuid import UUID

import urllib3
from django.conf import settings
from django.core.mail import EmailMessage

from notices.algorithms.hosts import why_refused
from notices.algorithms.messages import Message, as_mail, as_webhook
from notices.algorithms.pacing import ANSWER_WITHIN_S


class Undelivered(Exception):
    """Why an attempt failed, in words that hold neither its address nor the receiver's reply."""


def send_mail(address: str, messages: Sequence[Message], key: UUID) -> None:
    domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2]
    headers = {
        # Mailboxes hide a mail whose id they have seen, so one with more in it needs another.
        "Message-ID": f"<{key}.{len(messages)}@{domain}>",
        "Auto-Submitted": "auto-generated",
    }
    try:
        EmailMessage(*as_mail(messages), to=[address], headers=headers).send()
    except smtplib.SMTPAuthenticationError:
        raise Undelivered("The mail server refused this site's login.") from None
    except smtplib.SMTPRecipientsRefused:
        raise Undelivered("The mail server refused the address.") from None
    except smtplib.SMTPResponseException as error:
        raise Undelivered(f"The mail server refused it, with code {error.smtp_code}.") from None
    except (ssl.SSLError, smtplib.SMTPNotSupportedError):
        raise Undelivered("No secure connection to the mail server could be made.") from None
    except OSError:
        raise Undelivered("The mail server cannot be reached, or does not answer.") from None


def call_webhook(address: str, messages: Sequence[Message], key: UUID) -> None:
    # The admin may have withdrawn the host since the address was saved.
    if cause := why_refused(address, settings.WEBHOOK_HOSTS):
        raise Undelivered(cause)
    (message,) = messages
    status = _post(address, as_webhook(message) | {"id": str(key)})
    if not 200 <= status < 300:
        remark = " Redirects are not followed." if 300 <= status < 400 else ""
        raise Undelivered(f"The receiver answered with status {status}.{remark}")


def _post(address: str, body: object) -> int:
    """Post JSON and return the status, leaving the reply unread."""
    try:
        with (
            urllib3.PoolManager(timeout=ANSWER_WITHIN_S, retries=False) as pool,
            pool.request(
                "POST", address, json=body, redirect=False, preload_content=False
            ) as reply,
        ):
            return reply.status
    except urllib3.exceptions.SSLError:
        raise Undelivered("No secure connection to the receiver could be made.") from None
    except urllib3.exceptions.HTTPError:
        raise Undelivered("The receiver cannot be reached, or does not answer.") from None
