"""Logging in, and each person's own password and tokens."""

from typing import Any

from django.conf import settings
from django.contrib.auth import update_session_auth_hash, views
from django.contrib.auth.forms import PasswordChangeForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from knox.models import AuthToken

from people.services import TOKEN_DAYS, audit, issue_token, revoke_tokens
from people.web.access import user_of


class LoginView(views.LoginView):
    template_name = "login.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, has_provider=bool(settings.OIDC_ISSUER))


class WelcomeView(views.PasswordResetConfirmView):
    """The page on which an invited user sets a password, and is then logged in."""

    template_name = "welcome.html"
    success_url = "/"
    post_reset_login = True
    post_reset_login_backend = "django.contrib.auth.backends.ModelBackend"

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        audit(actor=form.user, subject="people", summary=f"{form.user} set a password, by link.")
        return super().form_valid(form)


def account(request: HttpRequest) -> HttpResponse:
    """Show the user's account page, and change their password or tokens if they ask."""
    user, posted = user_of(request), request.POST
    form = PasswordChangeForm(user, posted if "old_password" in posted else None)
    form.fields["old_password"].widget.attrs.pop("autofocus")
    tokens, context = AuthToken.objects.filter(user=user), dict[str, Any]()
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        audit(actor=user, subject="people", summary=f"{user} changed their password.")
        context["has_new_password"] = True
    elif "revoke" in posted:
        revoke_tokens(tokens.filter(token_key=posted["revoke"]), actor=user)
    elif "issue" in posted:
        context["new_token"] = issue_token(user=user, actor=user)
    context |= {
        "form": form,
        "tokens": tokens.order_by("-created"),
        "token_days": TOKEN_DAYS,
        "has_provider": bool(settings.OIDC_ISSUER),
    }
    return render(request, "account.html", context)
