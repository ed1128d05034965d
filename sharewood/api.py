"""What all API routes have in common."""

import logging
from typing import Any

from django.core.exceptions import ValidationError
from rest_framework import exceptions, status
from rest_framework.fields import get_error_detail
from rest_framework.pagination import LimitOffsetPagination
from rest_framework.response import Response
from rest_framework.views import exception_handler

from cluster.formats.text import FormatError
from fairshare.services.tree import Conflict
from sharewood.guards import database_failure, too_many_requests

log = logging.getLogger(__name__)


class Pagination(LimitOffsetPagination):
    default_limit = 100
    max_limit = 1000


def handle_refusal(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turn an exception into an API response.

    Services refuse with Django's exceptions, which DRF alone would answer with a 500.
    """
    if isinstance(error, Conflict):
        return Response({"conflicts": error.messages}, status.HTTP_409_CONFLICT)
    if answer := database_failure(error):
        log.error("%s: %s", context["request"].path, error)
        return Response({"detail": answer[1]}, answer[0])
    if isinstance(error, exceptions.Throttled):
        error = exceptions.Throttled(
            getattr(error, "wait", None), too_many_requests(context["request"])
        )
    if isinstance(error, FormatError):
        error = exceptions.ValidationError({"file": [str(error)]})
    elif isinstance(error, ValidationError):
        detail = get_error_detail(error)
        error = exceptions.ValidationError(
            detail if isinstance(detail, dict) else {"non_field_errors": detail}
        )
    return exception_handler(error, context)
