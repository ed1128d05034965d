"""How any process learns that another has changed something."""

import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from django.db.models import F
from django.db.models.functions import Greatest

from live.models import Revision

T = TypeVar("T")


def bump(*subjects: str) -> None:
    """Call it inside the transaction that makes the change.

    That also locks the subject's row until the commit, so writers that bump first take turns.
    """
    # Following the clock means that a number which was rolled back is never used again.
    now_us = time.time_ns() // 1000
    for subject in subjects:
        rows = Revision.objects.filter(subject=subject)
        if not rows.update(number=Greatest(F("number") + 1, now_us)):
            Revision.objects.update_or_create(subject=subject, defaults={"number": now_us})


def all_revisions() -> dict[str, int]:
    return dict(Revision.objects.values_list("subject", "number"))


def revision_of(*subjects: str) -> tuple[int, ...]:
    numbers = all_revisions()
    return tuple(numbers.get(subject, 0) for subject in subjects)


def per_revision(*subjects: str) -> Callable[[Callable[[], T]], Callable[[], T]]:
    """Keep a function's result until one of the subjects changes. Callers must not alter it."""

    def decorate(build: Callable[[], T]) -> Callable[[], T]:
        lock = threading.Lock()
        kept: dict[tuple[int, ...], T] = {}

        @wraps(build)
        def cached() -> T:
            revision = revision_of(*subjects)
            with lock:
                if revision not in kept:
                    kept.clear()
                    kept[revision] = build()
                return kept[revision]

        return cached

    return decorate
