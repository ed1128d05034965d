"""Logging in, and each person's own password and tokens."""

from typing import Any, Final

from django.conf import settings
from django.contrib.auth import update_session_auth_hash, views
from django.contrib.auth.forms import PasswordChangeForm
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from knox.models import AuthToken

from people.selectors import working_tokens
from people.services import TOKEN_DAYS, audit, issue_token, revoke_tokens
from people.web.access import user_of

HAS_NEW_PASSWORD: Final = "has_new_password"
"""The key in the session that has the account page report a new password, once."""
NEW_TOKEN_COOKIE: Final = "sharewood_new_token"
NEW_TOKEN_KEPT_S: Final = 60


class LoginView(views.LoginView):
    template_name = "login.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, has_provider=bool(settings.OIDC_ISSUER))

    def get_success_url(self) -> str:
        # Logging out from a second tab leads here, and must not be where logging in leads.
        url = super().get_success_url()
        return "/" if url == reverse("logout") else url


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
        reply = super().form_valid(form)
        if not working_tokens(form.user).exists():
            return reply
        self.request.session[HAS_NEW_PASSWORD] = True
        return redirect("account")


def account(request: HttpRequest, cards: dict[str, Any]) -> HttpResponse:
    """Show the user's account page, or change their password or tokens as it asks.

    `cards` is the context of the parts that other apps add.
    """
    user, posted = user_of(request), request.POST
    form = PasswordChangeForm(user, posted if "old_password" in posted else None)
    if request.method != "POST" or form.errors:
        return account_page(request, cards, form)
    reply, tokens = redirect("account"), AuthToken.objects.filter(user=user)
    if form.is_bound:
        _change_password(request, form)
    elif "revoke" in posted:
        revoke_tokens(tokens.filter(token_key=posted["revoke"]), actor=user)
    elif "revoke_all" in posted:
        revoke_tokens(tokens, actor=user)
    elif "issue" in posted:
        # A cookie carries it to the next page, as the session would put it in the database.
        reply.set_signed_cookie(
            NEW_TOKEN_COOKIE,
            issue_token(user=user, actor=user),
            salt=str(user.pk),
            max_age=NEW_TOKEN_KEPT_S,
            path=request.path,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Strict",
        )
    return reply


def _change_password(request: HttpRequest, form: PasswordChangeForm) -> None:
    user = form.save(commit=False)
    with transaction.atomic():
        user.save(update_fields=["password"])
        audit(actor=user_of(request), subject="people", summary=f"{user} changed their password.")
    update_session_auth_hash(request, user)
    request.session[HAS_NEW_PASSWORD] = True


def account_page(
    request: HttpRequest, cards: dict[str, Any], form: PasswordChangeForm | None = None
) -> HttpResponse:
    """Render the page, with what the last change has left for it to show once."""
    user = user_of(request)
    form = form or PasswordChangeForm(user)
    form.fields["old_password"].widget.attrs.pop("autofocus")
    context = {
        **cards,
        "form": form,
        "tokens": working_tokens(user),
        "token_days": TOKEN_DAYS,
        "new_token": request.get_signed_cookie(
            NEW_TOKEN_COOKIE, None, salt=str(user.pk), max_age=NEW_TOKEN_KEPT_S
        ),
        "has_new_password": request.session.pop(HAS_NEW_PASSWORD, False),
        "has_provider": bool(settings.OIDC_ISSUER),
    }
    reply = render(request, "account.html", context)
    if NEW_TOKEN_COOKIE in request.COOKIES:
        reply.delete_cookie(NEW_TOKEN_COOKIE, path=request.path)
    return reply
