"""Every write to the outbox. Anything that has something to tell a user calls `tell`."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet

from notices.algorithms.messages import Message
from notices.algorithms.pacing import GIVE_UP_AFTER, KEPT_FOR, retry_delay
from notices.models import Channel, Delivery
from notices.selectors.deliveries import address_of, waiting_deliveries
from people.models import User


def tell(
    user: User,
    message: Message,
    now: datetime,
    *,
    channels: Iterable[Channel] = Channel,
    only_to: str = "",
    key: uuid.UUID | None = None,
) -> None:
    """Queue the message on each of the channels that reaches the user.

    It goes wherever they are reached by then, unless `only_to` binds a mail to one address.
    """
    content = message._asdict()
    fields = {name: content.pop(name) for name in ("event", "headline")}
    fields |= {"content": content, "key": key or uuid.uuid4(), "created_at": now, "due_at": now}
    Delivery.objects.bulk_create(
        Delivery(user=user, channel=channel, only_to=only_to, **fields)
        for channel in channels
        if address_of(user, channel)
    )


@transaction.atomic
def record_success(deliveries: Sequence[Delivery], now: datetime) -> None:
    """Note an attempt that arrived. Only its first delivery counts as a mail sent."""
    _settle(deliveries[:1], Delivery.State.SENT, "", now)
    _settle(deliveries[1:], Delivery.State.SHARED, "", now)


@transaction.atomic
def record_failure(deliveries: Sequence[Delivery], problem: str, now: datetime) -> None:
    """Note an attempt that failed, and set the next one unless it has gone on for too long."""
    failures = deliveries[0].failures + 1
    _stored(deliveries).update(
        failures=failures, problem=problem, tried_at=now, due_at=now + retry_delay(failures)
    )
    expired = [delivery for delivery in deliveries if now - delivery.created_at >= GIVE_UP_AFTER]
    _settle(expired, Delivery.State.GIVEN_UP, problem, now)


@transaction.atomic
def drop(deliveries: Sequence[Delivery]) -> None:
    """Forget deliveries whose address is no longer their user's."""
    _stored(deliveries).delete()


def retry_at_once(user: User, channel: Channel, now: datetime) -> None:
    """Have what waits for the user tried afresh, as it should be at a new address."""
    waiting_deliveries().filter(user=user, channel=channel).update(due_at=now, failures=0)


@transaction.atomic
def prune_deliveries(now: datetime) -> None:
    settled = Delivery.objects.exclude(state=Delivery.State.WAITING)
    settled.filter(tried_at__lt=now - KEPT_FOR).delete()


def _settle(deliveries: Sequence[Delivery], state: str, problem: str, now: datetime) -> None:
    # The content may be a log or a password link, so it is kept no longer than it is needed.
    _stored(deliveries).update(state=state, problem=problem, tried_at=now, content={})


def _stored(deliveries: Sequence[Delivery]) -> QuerySet[Delivery]:
    """Return their rows. A restore may meanwhile have given the ids to others, but not the keys."""
    return waiting_deliveries().filter(
        id__in=[delivery.pk for delivery in deliveries],
        key__in=[delivery.key for delivery in deliveries],
    )
