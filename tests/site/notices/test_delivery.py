"""Getting notices to receivers that fail, and what their owners see of that."""

import pytest

from notices.algorithms.hosts import Host
from notices.algorithms.messages import Message
from notices.algorithms.pacing import MAILS_A_PERIOD
from notices.models import Channel, Delivery
from notices.services import channels
from notices.services.courier import Courier
from notices.services.outbox import tell
from people.models import User
from sharewood.checkup import examine
from tests.receivers import REPLY, SECRET
from tests.support import eventually


def say(site, user, headline="Hello", **options):
    tell(User.objects.get(username=user), Message("news", headline), site.now, **options)


def account(site, user="ann"):
    return site.client(user).get("/account/").text


@pytest.mark.parametrize(
    ("mood", "cause"),
    [("down", "cannot be reached"), ("hanging", "does not answer"), ("erring", "500.")],
)
def test_a_failure_is_shown_and_tried_again(site, post, settings, monkeypatch, caplog, mood, cause):
    with monkeypatch.context() as patch:
        if mood == "hanging":
            patch.setattr(channels, "ANSWER_WITHIN_S", 0.2)
            settings.EMAIL_TIMEOUT = 0.2
        for receiver in (post.mail, post.hook):
            receiver.turn(mood)
        say(site, "ann")
        post.deliver()
    settings.EMAIL_TIMEOUT = 15

    page = account(site)
    assert ("Your mail failed" in page, "Your webhook failed" in page) == (True, True)
    assert page.count(cause) == 2
    assert "failed" not in account(site, "bob")
    assert not any(secret in page + caplog.text for secret in (SECRET, REPLY))
    assert any("The last mail was not sent" in finding.fault for finding in examine())

    for receiver in (post.mail, post.hook):
        receiver.turn("up")
    post.deliver(5)
    assert (post.mail.subjects, post.hook.events) == (["Hello"], [("news",)])
    assert "failed" not in account(site)
    assert not any("mail" in finding.fault for finding in examine())


def test_retries_back_off_and_end_after_three_days(site, post):
    post.hook.turn("erring")
    say(site, "ann", channels=[Channel.WEBHOOK])
    calls = []
    for seconds in (0, 4, 1, 9, 1, 19, 1, 3 * 86400, 86400):
        post.deliver(seconds)
        calls.append(post.hook.calls)
    assert calls == [1, 1, 2, 2, 3, 3, 4, 5, 5]
    assert "given up" in account(site)
    assert Delivery.objects.get().content == {}


def test_a_hanging_receiver_delays_no_other_and_is_not_waited_for(site, post, other_hook):
    post.hook.turn("hanging")
    for number in range(12):
        post.reach(f"user{number}", webhook_url=post.hook.url)
        say(site, f"user{number}")
    post.reach("bob", webhook_url=other_hook.url)
    for user in ("ann", "ann", "bob", "bob"):
        say(site, user)

    def have_arrived():
        post.courier.step(site.now)
        return (len(post.mail.taken), len(other_hook.taken), post.hook.calls) == (2, 2, 13)

    assert eventually(have_arrived)
    assert not Delivery.objects.exclude(problem="").exists()
    post.deliver(45)
    assert Delivery.objects.filter(problem__contains="too long").count() == 13


def test_a_backlog_is_not_hammered_and_follows_a_mended_address(site, post, other_hook):
    post.hook.turn("erring")
    for number in range(5):
        say(site, "ann", str(number), channels=[Channel.WEBHOOK])
    post.deliver()
    assert post.hook.calls == 1
    post.reach("ann", webhook_url=other_hook.url)
    post.deliver(5)
    assert [body["text"] for body in other_hook.taken] == list("01234")


def test_a_notice_whose_success_was_never_stored_is_repeated_under_its_id(site, post):
    say(site, "ann")
    post.courier.step(site.now)
    eventually(lambda: post.mail.taken and post.hook.taken)
    post.courier = Courier()
    post.deliver()
    first, second = post.mail.taken
    assert first["Message-ID"] == second["Message-ID"]
    assert post.hook.taken == [post.hook.taken[0]] * 2


def test_a_redirect_is_not_followed(site, post, other_hook):
    post.hook.redirects_to = other_hook.url
    say(site, "ann")
    post.deliver()
    assert (post.hook.calls, other_hook.calls) == (1, 0)
    assert "Redirects are not followed" in account(site)


def test_a_host_that_is_withdrawn_gets_nothing_more(site, post, other_hook, settings):
    settings.WEBHOOK_HOSTS = [Host("127.0.0.1", other_hook.port)]
    say(site, "ann")
    post.deliver()
    assert post.hook.calls == 0
    assert "Webhooks may go only to" in account(site)


def test_mail_beyond_the_limit_waits_and_then_shares_one(site, post):
    post.reach("bob", email="bob@example.org")
    for number in range(MAILS_A_PERIOD + 40):
        say(site, "ann", f"Number {number}.", channels=[Channel.MAIL])
        post.deliver(1)
    say(site, "bob", "For bob")
    post.deliver()
    assert post.mail.subjects[MAILS_A_PERIOD:] == ["For bob"]

    post.deliver(600)
    assert post.mail.subjects[MAILS_A_PERIOD:] == ["For bob", "40 notices"]
    texts = "".join(post.mail.texts)
    assert {texts.count(f"Number {number}.") for number in range(MAILS_A_PERIOD + 40)} == {1}


def test_a_name_adds_no_header(site, post):
    message = Message("news", "Job 1", name="žluť\r\nBcc: bob@example.org\u2028X: y")
    tell(User.objects.get(username="ann"), message, site.now)
    post.deliver()
    (mail,) = post.mail.taken
    assert (mail.recipients, mail["Bcc"], mail["X"]) == (["ann@example.org"], None, None)
    assert post.mail.subjects == ["Job 1: žluť Bcc: bob@example.org X: y"]
