from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.http import HttpRequest

from people.models import AuditEntry, User
from people.services import audit
from people.web.access import user_of

admin.site.unregister(Group)


class ReadOnly:
    """For rows that only services write."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class Audited(admin.ModelAdmin):
    """Copies what Django notes of each change into the site's audit log."""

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
        audit(actor=user_of(request), subject=str(self.opts.verbose_name), summary=summary)


@admin.register(User)
class UserAdmin(Audited, DjangoUserAdmin):
    list_display = ["username", "email", "is_active", "is_superuser", "can_run", "last_login"]
    list_filter = ["is_active", "is_superuser", "can_run"]
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Rights", {"fields": ["is_active", "can_run", "unix_user", "is_superuser"]}),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        # The share tree, dumps and job history all know a user by name.
        return ["username"] if obj else []

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        obj.is_staff = obj.is_superuser
        super().save_model(request, obj, form, change)


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnly, admin.ModelAdmin):
    list_display = ["at", "actor", "subject", "summary"]
    list_filter = ["subject"]
    list_select_related = ["actor"]
    search_fields = ["summary", "actor__username"]
