"""The texts of notices, the hosts that they may go to, and their settings. Nothing connects."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from hypothesis import given
from hypothesis import strategies as st

from notices.algorithms.hosts import parse_hosts, why_refused
from notices.algorithms.log_tail import last_lines
from notices.algorithms.messages import Message, as_mail, as_webhook
from notices.algorithms.occasions import is_near_limit
from notices.algorithms.pacing import retry_delay
from sharewood.messaging import mail_sender, mail_server, webhook_hosts

PIECES = ["<!channel>", "<@U1>", "@here", "`", "```", "\n", "\r", "\0", "\u2028", "*a*", "\u202e"]
hostile = st.lists(st.sampled_from(PIECES)).map(lambda pieces: "x" + "".join(pieces))


@given(hostile, hostile)
def test_a_name_or_a_log_stays_inside_its_code_and_mentions_nobody(name, body):
    message = Message("fail", "Job 1", name, body)
    first, opening, *_, closing = (text := as_webhook(message)["text"]).split("\n")
    assert (first[:8], first[-1], opening, closing) == ("Job 1: `", "`", "```", "```")
    assert text.count("`") == 8
    assert not any(mark in text for mark in ("<", ">", "@here", "@U1", "\0", "\u202e"))
    assert as_mail([message]).subject.isprintable()


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        pytest.param(b"a\r\n\r\nb\r\n", "a\nb", id="Windows"),
        pytest.param(b" 1%\r50%\r\x1b[K\r\ndone", "50%\ndone", id="progress"),
        pytest.param(b"\x1b[1;38;5;9mred\x1b(B\x1b[m\x1b[?25l", "red", id="colours"),
        pytest.param(b"\x1b]0;title\x07a\x1b]8;;url\x1b\\b", "ab", id="titles and links"),
        pytest.param(b"\xbe\x00\x08  in\tdent", "\ufffd  in\tdent", id="not text"),
        pytest.param(b"a" * 500 + b"z", f"{'a' * 99}…{'a' * 99}z", id="long"),
        pytest.param(b"\n\x1b[0m\n", "", id="empty"),
    ],
)
def test_a_log_ends_as_plain_text(log, shown):
    assert last_lines(log) == shown


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("https://chat.invalid/hooks/a?b=c", True),
        ("HTTP://Chat.Invalid:8065/", True),
        ("https://tight.invalid/a", True),
        ("http://[::1]:9000/a", True),
        ("http://[::1]:9001/a", False),
        ("http://tight.invalid/a", False),
        ("https://tight.invalid:0/a", False),
        ("https://sub.chat.invalid/", False),
        ("https://chat.invalid.other.invalid/", False),
        ("https://chat.invalid@other.invalid/", False),
        ("https://other.invalid\\@chat.invalid/", False),
        ("https://other.invalid#@chat.invalid/", False),
        ("https://name:word@chat.invalid/", False),
        ("https://chat.invalid/a\r\nX: y", False),
        ("https://chat.invalid:99999/", False),
        ("ftp://chat.invalid/", False),
        ("chat.invalid/a", False),
    ],
)
def test_a_webhook_may_go_only_to_an_allowed_host(address, is_allowed):
    allowed = parse_hosts(" Chat.invalid, tight.invalid:443,[::1]:9000,")
    assert (why_refused(address, allowed) is None) == is_allowed
    assert "allows no webhooks" in why_refused(address, [])


@pytest.mark.parametrize(("limit_s", "warned_at_s"), [(20, 10), (1200, 900), (86400, 77760)])
def test_a_warning_leaves_time_to_act(limit_s, warned_at_s):
    assert [is_near_limit(warned_at_s + late_s, limit_s) for late_s in (-1, 0)] == [False, True]


def test_retries_never_come_less_often_than_every_ten_minutes():
    assert [retry_delay(count).total_seconds() for count in (1, 2, 8, 9999)] == [5, 10, 600, 600]


def test_a_mail_server_is_read_from_its_url(monkeypatch):
    monkeypatch.setenv("SHAREWOOD_EMAIL_URL", "smtp+tls://ann%40lab:p%2Fw@mail.invalid")
    read = [mail_server()[f"EMAIL_{name}"] for name in ("HOST_USER", "HOST_PASSWORD", "PORT")]
    assert (read, mail_server()["EMAIL_USE_TLS"]) == (["ann@lab", "p/w", 587], True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EMAIL_URL", "mail.invalid:25"),
        ("EMAIL_URL", "smtp://ann:hunter2/x@mail.invalid"),
        ("EMAIL_URL", "smtp://"),
        ("EMAIL_FROM", "Sharewood"),
        ("WEBHOOK_HOSTS", "https://chat.invalid"),
        ("WEBHOOK_HOSTS", "*.chat.invalid"),
        ("WEBHOOK_HOSTS", "chat.invalid:70000"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"SHAREWOOD_{name}", value)
    with pytest.raises(ImproperlyConfigured, match=f"SHAREWOOD_{name} is like") as refusal:
        _ = mail_server(), mail_sender(""), webhook_hosts()
    assert "hunter2" not in str(refusal.value)
