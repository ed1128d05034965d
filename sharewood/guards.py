"""Limits on requests, and the answers to those that cannot be served."""

import math
import sys
from collections.abc import Callable
from typing import Any, Final

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import DataError, InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from rest_framework.throttling import SimpleRateThrottle

from cluster.formats.text import MAX_FILE_MIB

Handler = Callable[[HttpRequest], HttpResponse]

MAX_BODY_MIB: Final = 2.5
FOR_PROGRAMS: Final = ("/api/", "/healthz", "/metrics")
UNSTORABLE: Final = "It holds a character or a number that cannot be stored."


def refusal(request: HttpRequest, status: int, text: str) -> HttpResponse:
    """It needs no database, which may be the very trouble."""
    if request.path.startswith(FOR_PROGRAMS):
        return JsonResponse({"detail": text}, status=status)
    return HttpResponse(render_to_string("refusal.html", {"text": text}), status=status)


def limit_size(respond: Handler) -> Handler:
    def guarded(request: HttpRequest) -> HttpResponse:
        is_upload = request.content_type == "multipart/form-data"
        most_mib = MAX_FILE_MIB if is_upload else MAX_BODY_MIB
        # An upload's other fields need a little room too.
        if int(request.META.get("CONTENT_LENGTH") or 0) > (most_mib + is_upload) * 2**20:
            return refusal(request, 413, f"The request is larger than the limit of {most_mib} MiB.")
        return respond(request)

    return guarded


class RequestRate(SimpleRateThrottle):
    """Each web process counts for itself. The number in `rate` is replaced for each caller."""

    rate = "1/min"

    def get_cache_key(self, request: Any, view: Any) -> str:
        self.num_requests = _most_a_minute(request)
        return f"rate:{request.user.pk or request.META.get('REMOTE_ADDR')}"


def too_many_requests(request: Any) -> str:
    return f"The limit is {_most_a_minute(request):,} requests a minute."


def _most_a_minute(request: Any) -> int:
    return settings.REQUESTS_A_MINUTE["user" if request.user.is_authenticated else "anonymous"]


def limit_rate(respond: Handler) -> Handler:
    """For pages. The API counts later, once it knows whose token it is."""

    def guarded(request: Any) -> HttpResponse:
        is_page = not request.path.startswith(FOR_PROGRAMS)
        if is_page and not (rate := RequestRate()).allow_request(request, None):  # type: ignore[arg-type]
            reply = refusal(request, 429, too_many_requests(request))
            reply["Retry-After"] = math.ceil(rate.wait() or 1)
            return reply
        return respond(request)

    return guarded


def locked_out(request: HttpRequest, *_: Any) -> HttpResponse:
    tries, minutes = settings.AXES_FAILURE_LIMIT, settings.AXES_COOLOFF_TIME.seconds // 60
    text = f"The limit is {tries} wrong passwords. Try again in {minutes} minutes."
    return refusal(request, 429, text)


def trouble(error: BaseException | None) -> tuple[int, str] | None:
    """The status and the words for an error that is no fault of the code's."""
    if isinstance(error, DataError):
        return 400, UNSTORABLE
    if isinstance(error, OperationalError | InterfaceError):
        is_full = "full" in str(error) or "No space" in str(error)
        cause = "has no room on its disk" if is_full else "cannot be reached or written to"
        return 503, f"The database {cause}. Running jobs go on. Please try again shortly."
    return None


def server_error(request: HttpRequest) -> HttpResponse:
    unknown = 500, "Something went wrong here. The server's log has the details."
    return refusal(request, *(trouble(sys.exception()) or unknown))


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        return refusal(request, 413, f"Its fields are larger than the limit of {MAX_BODY_MIB} MiB.")
    if isinstance(exception, DisallowedHost):
        return refusal(
            request, 400, "This site has another name. An admin can set SHAREWOOD_HOSTS."
        )
    return refusal(request, 400, "That request makes no sense here.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refusal(request, 404, "There is no such page.")


def not_allowed(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refusal(request, 403, str(exception) or "You may not do that.")
