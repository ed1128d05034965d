"""Emptying the outbox, so that no receiver can keep another waiting."""

import logging
import threading
from datetime import datetime
from typing import Final

from notices.algorithms.pacing import FIRST_RETRY, LONGEST_ATTEMPT
from notices.models import Channel, Delivery
from notices.selectors.deliveries import Lane, address_of, due_lanes, next_in
from notices.services.channels import Undelivered, call_webhook, send_mail
from notices.services.outbox import drop, record_failure, record_success

log = logging.getLogger(__name__)

COURIER_PERIOD_S: Final = 0.25
# All mail goes to one server, which will take only so many connections.
MAILS_AT_ONCE: Final = 8


class Attempt(threading.Thread):
    """One try at a receiver, on a thread that has no use for the database."""

    def __init__(self, deliveries: list[Delivery], address: str, began_at: datetime) -> None:
        super().__init__(daemon=True)
        self.deliveries, self.address, self.began_at = deliveries, address, began_at
        self.problem = "It took too long to answer."
        """Empty once the receiver has taken it."""

    def run(self) -> None:
        first = self.deliveries[0]
        send = send_mail if first.channel == Channel.MAIL else call_webhook
        try:
            send(self.address, [delivery.message for delivery in self.deliveries], first.key)
            self.problem = ""
        except Undelivered as error:
            self.problem = str(error)
        except Exception as error:
            # The error's own text may hold the address.
            self.problem = f"It could not be sent: {type(error).__name__}."


class Courier:
    """Starts the attempts that are due, and stores how they went.

    A delivery waits until its success is stored, so one that a crash interrupts is sent again.
    """

    def __init__(self) -> None:
        self.attempts: dict[Lane, Attempt] = {}
        self._rests_until: dict[Lane, datetime] = {}

    def step(self, now: datetime) -> None:
        for lane, attempt in list(self.attempts.items()):
            if not attempt.is_alive() or now - attempt.began_at >= LONGEST_ATTEMPT:
                self._finish(lane, attempt, now)
        for lane in due_lanes(now):
            if self._may_begin(lane, now) and (deliveries := next_in(lane, now)):
                self._begin(lane, deliveries, now)

    def _may_begin(self, lane: Lane, now: datetime) -> bool:
        mails = sum(busy.channel == Channel.MAIL for busy in self.attempts)
        return (
            lane not in self.attempts
            and self._rests_until.get(lane, now) <= now
            and (lane.channel != Channel.MAIL or mails < MAILS_AT_ONCE)
        )

    def _begin(self, lane: Lane, deliveries: list[Delivery], now: datetime) -> None:
        address = address_of(deliveries[0].user, lane.channel)
        if not address or deliveries[0].only_to not in ("", address):
            drop(deliveries)
            return
        attempt = Attempt(deliveries, address, now)
        attempt.start()
        self.attempts[lane] = attempt

    def _finish(self, lane: Lane, attempt: Attempt, now: datetime) -> None:
        if problem := attempt.problem:
            record_failure(attempt.deliveries, problem, now)
            # Otherwise a dead receiver would be tried at once with each notice that waits for it.
            self._rests_until[lane] = now + FIRST_RETRY
            if not (first := attempt.deliveries[0]).failures:
                log.warning("A %s for %s failed. %s", lane.channel, first.user, problem)
        else:
            record_success(attempt.deliveries, now)
        del self.attempts[lane]
