"""Putting in the outbox what the jobs' history and their runs call for."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from django.db import transaction
from django.db.models import Max

from notices.models import Announcement, HistoryCursor
from notices.selectors.jobs import Notice, notices_after, notices_of_limits
from notices.services.outbox import tell
from people.models import User
from scheduling.models import Job, JobEvent

ANNOUNCE_PERIOD_S: Final = 1


def announce(now: datetime) -> None:
    """Queue every notice that is called for. History and logs are read outside the write lock."""
    while _announce_from_history(now):
        pass
    if notices := notices_of_limits(now):
        _queue(notices, now)


def keep_cursor_within_history() -> None:
    """Move the cursor back to the last line, whose successors' ids a restored site uses again."""
    last = JobEvent.objects.aggregate(last=Max("id"))["last"] or 0
    HistoryCursor.objects.filter(last_event__gt=last).update(last_event=last)


def _announce_from_history(now: datetime) -> bool:
    """Queue the notices of one stretch of history. Return False if there was none to read."""
    start = HistoryCursor.current().last_event
    notices, end = notices_after(start)
    if end == start:
        return False
    with transaction.atomic():
        # A restore, or a scheduler that has just stepped down, may have moved it.
        if HistoryCursor.current().last_event == start:
            _queue(notices, now)
            HistoryCursor(last_event=end).save()
    return True


@transaction.atomic
def _queue(notices: Sequence[Notice], now: datetime) -> None:
    """Queue the notices that are the first on their topic, and whose job has not been pruned."""
    jobs = {notice.job.pk for notice in notices}
    owner_of = dict(Job.objects.filter(id__in=jobs).values_list("id", "user"))
    users = User.objects.in_bulk(owner_of.values())
    for job, topic, message in notices:
        if job.pk in owner_of and Announcement.objects.get_or_create(job=job, topic=topic)[1]:
            tell(users[owner_of[job.pk]], message, now)
