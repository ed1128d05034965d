"""The outbox, and how far the jobs' history has been turned into notices."""

import uuid

from django.db import models
from django.db.models import Q

from live.models import SingleRow
from notices.algorithms.messages import Message
from people.models import User
from scheduling.models import Job


class Channel(models.TextChoices):
    MAIL = "mail"
    WEBHOOK = "webhook"


class Delivery(models.Model):
    """One message on its way to one user, by one channel."""

    class State(models.TextChoices):
        WAITING = "waiting", "waiting"
        SENT = "sent", "sent"
        SHARED = "shared", "sent in a shared mail"
        GIVEN_UP = "given up", "given up"

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="deliveries")
    channel = models.CharField(max_length=20, choices=Channel)
    key = models.UUIDField(default=uuid.uuid4, help_text="Lets a receiver know a repeat.")
    only_to = models.EmailField(blank=True, help_text="If no later address may get this mail.")
    event = models.CharField(max_length=20)
    headline = models.TextField()
    content = models.JSONField(help_text="The rest of the message, until it no longer waits.")
    state = models.CharField(max_length=20, choices=State, default=State.WAITING)
    created_at = models.DateTimeField()
    due_at = models.DateTimeField()
    tried_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)
    problem = models.TextField(blank=True, help_text="Of the last attempt, in our own words.")

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "deliveries"
        constraints = [
            models.UniqueConstraint(fields=["key", "user", "channel"], name="one_delivery_per_key")
        ]
        indexes = [
            models.Index(fields=["due_at"], condition=Q(state="waiting"), name="deliveries_due"),
            models.Index(fields=["user", "channel", "tried_at"], name="deliveries_tried"),
        ]

    def __str__(self) -> str:
        return self.headline

    @property
    def message(self) -> Message:
        return Message(self.event, self.headline, **self.content)


class HistoryCursor(SingleRow):
    """The last line of the jobs' history that has been read for notices."""

    last_event = models.BigIntegerField(default=0)


class Announcement(models.Model):
    """Something that a job's owner has been told of it, and is not told again."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="+", db_index=False)
    topic = models.CharField(max_length=60)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "topic"], name="one_announcement_per_topic")
        ]

    def __str__(self) -> str:
        return f"{self.topic} of job {self.job_id}"
