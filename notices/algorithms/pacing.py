"""How often notices are sent and tried again, and for how long."""

from datetime import timedelta
from typing import Final

ANSWER_WITHIN_S: Final = 15
"""For each step of the exchange with a receiver."""
LONGEST_ATTEMPT: Final = timedelta(seconds=45)
FIRST_RETRY: Final = timedelta(seconds=5)
LONGEST_RETRY: Final = timedelta(minutes=10)
GIVE_UP_AFTER: Final = timedelta(days=3)
KEPT_FOR: Final = timedelta(days=7)

MAIL_PERIOD: Final = timedelta(minutes=10)
MAILS_A_PERIOD: Final = 30
MOST_IN_ONE_MAIL: Final = 100
TESTS_AN_HOUR: Final = 10


def retry_delay(failures: int) -> timedelta:
    """Return the wait after so many failures. It doubles each time, up to the longest."""
    return min(FIRST_RETRY * 2 ** min(failures - 1, 20), LONGEST_RETRY)


def notices_in_next_mail(waiting: int, sent_lately: int) -> int:
    """Return how many of a user's notices go in their next mail: 0 if it has to wait.

    Each has a mail of its own while the rate limit has room for that. Otherwise they share.
    """
    room = MAILS_A_PERIOD - sent_lately
    if room <= 0:
        return 0
    return 1 if waiting <= room else min(waiting, MOST_IN_ONE_MAIL)
