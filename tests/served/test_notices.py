"""Notices from the real server, through outages of their receivers and its own death."""

import pytest
from playwright.sync_api import expect

from tests.receivers import REPLY, SECRET, MailServer, WebhookReceiver, running
from tests.support import eventually


@pytest.fixture
def mail():
    yield from running(MailServer())


@pytest.fixture
def hook():
    yield from running(WebhookReceiver())


@pytest.fixture
def server(unstarted, mail, hook):
    unstarted.environment["SHAREWOOD_EMAIL_URL"] = mail.url
    unstarted.environment["SHAREWOOD_WEBHOOK_HOSTS"] = f"127.0.0.1:{hook.port}"
    unstarted.start()
    return unstarted


def test_no_notice_is_lost_to_an_outage_or_a_kill(server, mail, hook, tmp_path):
    def turn(mood):
        for receiver in (mail, hook):
            receiver.turn(mood)

    def fail(command="true"):
        return server.submit("ann", [{}], command=f"{command}; echo boom; exit 3", notify=["fail"])

    def failed_with(cause):
        rows = server.sql("SELECT channel, problem FROM notices_delivery")
        return {channel for channel, problem in rows if cause in problem} == {"mail", "webhook"}

    server.call("PATCH", "me/", {"email": "ann@example.org", "webhook_url": hook.url}, "ann")
    turn("down")
    jobs = [fail()]
    eventually(lambda: failed_with("cannot be reached"))
    turn("erring")
    jobs.append(fail())
    eventually(lambda: failed_with("500"))
    turn("hanging")
    calls = mail.calls, hook.calls
    eventually(lambda: mail.calls > calls[0] and hook.calls > calls[1])
    # The scheduler goes on while both hang, and this job ends while it is dead.
    jobs.append(fail(f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done"))
    eventually((tmp_path / "began").exists)
    server.process.kill()
    server.process.wait()
    (tmp_path / "go").touch()
    turn("up")
    assert mail.taken == hook.taken == []

    server.start()

    eventually(lambda: len(mail.taken) == len(hook.taken) == len(jobs))
    assert sorted(hook.events) == [("fail", job, "failed") for job in jobs]
    assert sorted(mail.subjects) == [f"Job {job} has failed: job" for job in jobs]
    assert all("Its log ends:\nboom" in text for text in mail.texts)
    assert not any(secret in server.errors.read_text() for secret in (SECRET, REPLY))


def test_a_user_sets_up_notices_and_sees_a_test_arrive_or_fail(server, open_page, mail, hook):
    hook.turn("erring")
    page = open_page("ann", "/account/")
    page.get_by_label("Mail address").fill("ann@example.org")
    page.get_by_label("Webhook", exact=True).fill(hook.url)
    page.get_by_label("fails").check()
    page.get_by_role("button", name="Send a test").dblclick()

    deliveries = page.locator("#deliveries")
    expect(deliveries).to_contain_text("The receiver answered with status 500.")
    hook.turn("up")
    expect(deliveries.locator(".state")).to_have_text(["sent", "sent"])
    expect(deliveries).not_to_contain_text("failed")
    assert (len(mail.taken), len(hook.taken), SECRET in page.content()) == (1, 1, False)

    page.goto(mail.texts[0].split()[-1])
    expect(page.get_by_text("Your address is confirmed.")).to_be_visible()
    assert server.job(server.submit("ann", [{}]))["notify"] == ["fail"]
