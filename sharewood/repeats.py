"""Carrying out a browser's request once, however often a double click or a lost reply repeats it.

A script marks its request with an `Idempotency-Key`. A form needs no mark: its CSRF token is
spelled afresh on each page that is served, so the same fields come twice only from the same page.
"""

import base64
import json
import time
import zlib
from contextlib import suppress
from datetime import timedelta
from typing import Final

from cryptography.fernet import Fernet
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac

from scheduling.models import KeptReply
from sharewood.guards import NON_PAGE_PATHS, Handler, refusal

# A job's `Receipt` is stored in its own transaction, and so holds even if the server is killed.
JOBS_PATH: Final = "/api/v1/jobs/"
LONGEST_WAIT: Final = timedelta(seconds=20)
POLL_S: Final = 0.05
UNSETTLED: Final = (
    "This was asked for before, and is still under way or was cut off. "
    "Open the page afresh, and see whether it was done."
)


def answer_repeats(respond: Handler) -> Handler:
    """Return middleware that gives a repeated request the reply to the first."""

    def once(request: HttpRequest) -> HttpResponse:
        if not (identity := _identity(request)):
            return respond(request)
        digest = salted_hmac("repeats.digest", identity, algorithm="sha256").hexdigest()
        # A reply may hold a new token or a password link, which the database must not give away.
        secret = salted_hmac("repeats.secret", identity, algorithm="sha256").digest()
        cipher = Fernet(base64.urlsafe_b64encode(secret))
        while True:
            kept, is_first = KeptReply.objects.get_or_create(
                digest=digest, defaults={"at": timezone.now()}
            )
            if is_first:
                return _keep(kept, respond(request), cipher)
            if kept.sealed:
                return _unpacked(cipher.decrypt(kept.sealed))
            if timezone.now() - kept.at > LONGEST_WAIT:
                return refusal(request, 409, UNSETTLED)
            time.sleep(POLL_S)

    return once


def _identity(request: HttpRequest) -> str:
    """Return what a request has in common with its repeats alone, or nothing if it is unmarked."""
    if request.method != "POST" or request.path.startswith(JOBS_PATH):
        return ""
    mark: object = request.headers.get("Idempotency-Key")
    if not request.path.startswith(NON_PAGE_PATHS) and "csrfmiddlewaretoken" in request.POST:
        # An upload only leads to a preview, which must follow the file as it now is.
        mark = None if request.FILES else list(request.POST.lists())
    if not (mark and request.user.is_authenticated):
        return ""
    return json.dumps([request.user.pk, request.get_full_path(), mark])


def _keep(kept: KeptReply, reply: HttpResponse, cipher: Fernet) -> HttpResponse:
    """Store a reply for the request's repeats. After a refusal, those are tried afresh."""
    # The request has been dealt with, so its own reply matters more than this record.
    with suppress(DatabaseError):
        if reply.status_code >= 400 or reply.streaming:
            kept.delete()
        else:
            kept.sealed = cipher.encrypt(_packed(reply)).decode()
            kept.save(update_fields=["sealed"])
    return reply


def _packed(reply: HttpResponse) -> bytes:
    cookies = [cookie.OutputString() for cookie in reply.cookies.values()]
    head = json.dumps([reply.status_code, dict(reply.headers), cookies])
    return zlib.compress(f"{head}\n".encode() + reply.content)


def _unpacked(packed: bytes) -> HttpResponse:
    head, _, content = zlib.decompress(packed).partition(b"\n")
    status, headers, cookies = json.loads(head)
    reply = HttpResponse(content, status=status, headers=headers)
    for cookie in cookies:
        reply.cookies.load(cookie)
    return reply
