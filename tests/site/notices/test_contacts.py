"""Setting, testing and confirming an address, and mailing invitations to it."""

import re
import uuid

import pytest
from django.test import Client

from notices.algorithms.pacing import TESTS_AN_HOUR
from notices.models import Delivery
from people.models import AuditEntry, User
from tests.receivers import SECRET
from tests.site.test_user_admin import Panel
from tests.support import sharewood


def save(site, user="ann", **fields):
    """Posts the Account page's form, with the address as the page gave it."""
    email = User.objects.get(username=user).email
    form = {"key": uuid.uuid4(), "email": email, "initial-email": email, **fields}
    return site.client(user).post("/account/", form, format="multipart", follow=True)


def link_in(text):
    return re.search(r"http://\S+", text)[0]


def test_a_webhook_is_never_shown_again_and_stays_until_it_is_removed(site, post):
    ann = User.objects.get(username="ann")
    shown = [
        str(post.reach("ann", webhook_url=post.hook.url)),
        save(site, notify=["fail"]).text,
        site.client("boss").get(f"/admin/people/user/{ann.pk}/change/").text,
        *AuditEntry.objects.values_list("summary", flat=True),
    ]
    assert not any(SECRET in text for text in shown)
    me = post.reach("ann")
    assert (me["email"], me["has_webhook"], me["notify"]) == ("ann@example.org", True, ["fail"])
    save(site, remove_webhook="on")
    assert post.reach("ann")["has_webhook"] is False


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("email", "a@example.org\nBcc: b@example.org", "valid email"),
        ("email", "a@example.org, b@example.org", "valid email"),
        ("webhook_url", "https://chat.invalid/hook", "only to 127.0.0.1"),
        ("webhook_url", "127.0.0.1/hook", "is like https://"),
    ],
)
def test_a_bad_address_is_refused_and_changes_nothing(site, post, field, value, cause):
    before = User.objects.values("email", "webhook_url", "notify").get(username="ann")
    reply = site.client("ann").patch("/api/v1/me/", {field: value, "notify": ["end"]})
    assert (reply.status_code, cause in reply.json()[field][0]) == (400, True)
    page = save(site, notify=["end"], test="", **{field: value}).text
    assert cause in page
    assert re.search('value="end"[^>]* checked', page)
    assert User.objects.values(*before).get(username="ann") == before
    assert not Delivery.objects.exists()


def test_a_test_is_sent_once_for_each_form_and_only_so_often(site, post):
    key = uuid.uuid4()
    for _ in range(2):
        assert save(site, key=key, test="").redirect_chain == [("/account/", 302)]
        post.deliver()
    assert (len(post.mail.taken), post.hook.events) == (1, [("test",)])

    pages = [save(site, test="").text for _ in range(TESTS_AN_HOUR)]
    assert ["tests an hour" in page for page in pages[-2:]] == [False, True]
    post.deliver(3600)
    assert len(post.hook.taken) == TESTS_AN_HOUR
    assert "on its way" in save(site, test="").text


def test_a_test_with_nowhere_to_go_says_so(site, post):
    assert "no test was sent. Notices need a mail address" in save(site, "bob", test="").text


def test_a_form_left_open_keeps_an_address_that_an_admin_has_set_since(site, post):
    Panel("boss").change("ann", email="new@example.org")
    save(site, **dict.fromkeys(["email", "initial-email"], "ann@example.org"))
    ann = User.objects.get(username="ann")
    assert (ann.email, ann.has_unconfirmed_email) == ("new@example.org", False)


def test_an_invitation_is_mailed_once_to_an_address_that_an_admin_set(site, post):
    panel = Panel("boss")
    panel.change("ann", email="ann@example.edu")
    assert "being mailed to ann@example.edu" in panel.act("invite", "ann")
    assert "within the last minute" in panel.act("invite", "ann")
    post.deliver()

    (mail,) = post.mail.taken
    assert (mail.recipients, post.hook.calls) == (["ann@example.edu"], 0)
    assert "new_password1" in Client().get(link_in(post.mail.texts[0]), follow=True).text
    assert "welcome" not in str(Delivery.objects.values().get())


def test_an_own_address_gets_a_password_link_only_once_it_is_confirmed(site, post):
    def is_mailed():
        result = sharewood("invite", "ann")
        post.deliver(61)
        return any(result.stdout.strip() in text for text in post.mail.texts)

    Panel("boss").change("ann", email="ann@example.org", first_name="Ann")
    assert not is_mailed()
    save(site, test="")
    post.deliver()
    link = link_in(post.mail.texts[0])
    assert "confirm" not in str(post.hook.taken)

    Client().get(link)
    assert "another address or login" in site.client("bob").get(link, follow=True).text
    assert not is_mailed()
    assert "is confirmed" in site.client("ann").get(link, follow=True).text
    post.reach("ann", email="ann@example.org")
    assert is_mailed()

    post.reach("ann", email="other@example.org")
    assert "another address or login" in site.client("ann").get(link, follow=True).text
    assert not is_mailed()


def test_a_link_that_waits_never_follows_a_change_of_address(site, post):
    save(site, test="")
    Panel("boss").change("ann", email="ann@example.edu")
    assert "being mailed" in sharewood("invite", "ann").stderr
    post.reach("ann", email="other@example.org")
    post.deliver()
    assert post.mail.calls == 0
