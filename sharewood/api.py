"""What all API routes have in common."""

from typing import Any

from django.core.exceptions import RequestDataTooBig, ValidationError
from rest_framework import exceptions, status
from rest_framework.fields import get_error_detail
from rest_framework.pagination import LimitOffsetPagination
from rest_framework.response import Response
from rest_framework.views import exception_handler

from cluster.formats.text import FormatError
from fairshare.services.tree import Conflict


class Pagination(LimitOffsetPagination):
    default_limit = 100
    max_limit = 1000


def handle_refusal(error: Exception, context: dict[str, Any]) -> Response | None:
    """Services refuse with Django's exceptions, which DRF alone would answer with a 500."""
    if isinstance(error, Conflict):
        return Response({"conflicts": error.messages}, status.HTTP_409_CONFLICT)
    if isinstance(error, RequestDataTooBig):
        message = "The request is larger than the limit of 2.5 MiB."
        return Response({"detail": message}, status.HTTP_413_REQUEST_ENTITY_TOO_LARGE)
    if isinstance(error, FormatError):
        error = exceptions.ValidationError({"file": [str(error)]})
    elif isinstance(error, ValidationError):
        detail = get_error_detail(error)
        error = exceptions.ValidationError(
            detail if isinstance(detail, dict) else {"non_field_errors": detail}
        )
    return exception_handler(error, context)
