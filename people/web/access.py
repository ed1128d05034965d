"""Permissions for pages and the API."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from rest_framework.permissions import SAFE_METHODS, IsAuthenticated
from rest_framework.request import Request

from people.models import User


def user_of(request: HttpRequest | Request) -> User:
    """Return the logged-in user. Middleware and the API's default permission turn others away."""
    return cast(User, request.user)


class AdminWrites(IsAuthenticated):
    """A permission that lets any logged-in user read, and only admins write."""

    message = "Only an admin may change this."

    def has_permission(self, request: Request, view: Any) -> bool:
        return super().has_permission(request, view) and (
            request.method in SAFE_METHODS or user_of(request).is_admin
        )


class AdminsOnly(IsAuthenticated):
    message = "This is only for admins."

    def has_permission(self, request: Request, view: Any) -> bool:
        return super().has_permission(request, view) and user_of(request).is_admin


def admins_only(page: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(page)
    def checked(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if not user_of(request).is_admin:
            raise PermissionDenied(AdminsOnly.message)
        return page(request, **arguments)

    return checked
