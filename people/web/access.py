from typing import Any, cast

from django.http import HttpRequest
from rest_framework.permissions import SAFE_METHODS, IsAuthenticated
from rest_framework.request import Request

from people.models import User


def user_of(request: HttpRequest | Request) -> User:
    """The logged-in user. Middleware and the API's default permission turn others away."""
    return cast(User, request.user)


class AdminWrites(IsAuthenticated):
    message = "Only an admin may change this."

    def has_permission(self, request: Request, view: Any) -> bool:
        return super().has_permission(request, view) and (
            request.method in SAFE_METHODS or user_of(request).is_admin
        )
