"""A site's notices, carried to real receivers on the test's clock."""

from datetime import timedelta

import pytest

from notices.algorithms.hosts import Host
from notices.services.announcing import announce
from notices.services.courier import Courier
from tests.receivers import MailServer, WebhookReceiver, running


class Post:
    def __init__(self, site, mail, hook):
        self.site, self.mail, self.hook, self.courier = site, mail, hook, Courier()

    def reach(self, user, **fields):
        reply = self.site.client(user).patch("/api/v1/me/", fields)
        assert reply.status_code == 200, reply.content
        return reply.json()

    def run(self, seconds=0):
        """Moves the clock, lets the scheduler settle, and sends all that can be sent."""
        self.site.run(seconds)
        self.deliver()

    def deliver(self, seconds=0):
        """The same, with no cycle."""
        self.site.now += timedelta(seconds=seconds)
        announce(self.site.now)
        self.courier.step(self.site.now)
        while self.courier.attempts:
            for attempt in self.courier.attempts.values():
                attempt.join()
            self.courier.step(self.site.now)


@pytest.fixture
def mail(settings):
    server = MailServer()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    settings.HAS_MAIL_SERVER = True
    yield from running(server)


@pytest.fixture
def hook(settings):
    settings.WEBHOOK_HOSTS = [Host("127.0.0.1")]
    yield from running(WebhookReceiver())


@pytest.fixture
def other_hook():
    yield from running(WebhookReceiver())


@pytest.fixture
def post(site, mail, hook):
    """Ann has an address and a webhook."""
    post = Post(site, mail, hook)
    post.reach("ann", email="ann@example.org", webhook_url=hook.url)
    return post
