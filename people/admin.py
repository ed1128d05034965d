"""Admin pages for users, tokens and the audit log, and the bases of other apps' pages."""

from typing import Any

import knox.admin  # noqa: F401
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from knox.models import AuthToken

from people.models import AuditEntry, User
from people.services import audit, deactivate, invitation_path
from people.web.access import user_of

admin.site.unregister([Group, AuthToken])


class ReadOnly:
    """A mixin that forbids adding, changing and deleting, for rows that only services write."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class Audited(admin.ModelAdmin):
    """An admin page that copies what Django notes of each change into the site's audit log."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self.changed(request, f"Added {obj}.")
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        entry = super().log_change(request, obj, message)
        self.changed(request, f"{obj}: {entry.get_change_message()}")
        return entry

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        summary = f"Deleted {obj}."
        super().delete_model(request, obj)
        self.changed(request, summary)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        summary = f"Deleted {', '.join(map(str, queryset))}."
        super().delete_queryset(request, queryset)
        self.changed(request, summary)

    def changed(self, request: HttpRequest, summary: str) -> None:
        """Record an addition, a change or a deletion in the audit log."""
        audit(actor=user_of(request), subject=str(self.opts.verbose_name), summary=summary)


@admin.register(User)
class UserAdmin(Audited, DjangoUserAdmin):
    list_display = ["username", "email", "is_active", "is_superuser", "can_run", "last_login"]
    list_filter = ["is_active", "is_superuser", "can_run"]
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Rights", {"fields": ["is_active", "can_run", "unix_user", "is_superuser"]}),
        ("OpenID Connect", {"fields": ["oidc_subject"]}),
    ]
    actions = ["allow", "bar", "invite"]

    @admin.action(description="Allow them to log in")
    def allow(self, request: HttpRequest, users: QuerySet[User]) -> None:
        self.changed(request, f"Allowed to log in: {', '.join(map(str, users))}.")
        self.message_user(request, f"Allowed to log in: {users.update(is_active=True)}.")

    @admin.action(description="Remove their access")
    def bar(self, request: HttpRequest, users: QuerySet[User]) -> None:
        users = users.exclude(pk=user_of(request).pk)
        self.changed(request, f"Removed the access of: {', '.join(map(str, users))}.")
        deactivate(ids := [user.pk for user in users])
        self.message_user(request, f"Access removed: {len(ids)}. Their jobs go on.")

    @admin.action(description="Make links for them to set a password")
    def invite(self, request: HttpRequest, users: QuerySet[User]) -> HttpResponse:
        links = {
            user: user.is_active
            and request.build_absolute_uri(invitation_path(user=user, actor=user_of(request)))
            for user in users
        }
        context = {**self.admin_site.each_context(request), "title": "Links", "links": links}
        return render(request, "admin/people/user/links.html", context)

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        # The share tree, dumps and job history all know a user by name.
        return ["username"] if obj else []

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        obj.is_staff = obj.is_superuser
        super().save_model(request, obj, form, change)
        if not obj.is_active:
            deactivate([obj.pk])


@admin.register(AuthToken)
class TokenAdmin(Audited):
    """The admin page of API tokens. Deleting one revokes it."""

    list_display = ["token_key", "user", "created", "expiry"]
    fields = readonly_fields = ("token_key", "user", "created", "expiry")
    list_select_related = ["user"]
    search_fields = ["user__username"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["at", "actor", "subject", "summary"]
    list_filter = ["subject"]
    list_select_related = ["actor"]
    search_fields = ["summary", "actor__username"]
