"""Checks of the people that an edit names, since an unknown name becomes a login."""

import re
from collections import Counter
from collections.abc import Sequence

from django.core.exceptions import ValidationError

from fairshare.algorithms.changes import Change, names_in
from people.models import User
from people.services import check_new_names


def check_listed_names(changes: Sequence[Change]) -> None:
    """Refuse a name that differs from a login only in case.

    A file that has both spellings means two people, as the site that it came from has.
    """
    if names := names_in(changes):
        spellings = Counter(name.lower() for name in names)
        check_new_names([name for name in names if spellings[name.lower()] == 1])


def check_typed_names(changes: Sequence[Change], accepted: Sequence[Change] = ()) -> None:
    """Refuse a name that differs from another only in case, or is several logins run together.

    The names that `accepted` already has are not in question.
    """
    earlier, names = set(names_in(accepted)), names_in(changes)
    for name in names:
        if name not in earlier and not User.objects.filter(username=name).exists():
            _check_typed_name(name, names)


def _check_typed_name(name: str, drafted: Sequence[str]) -> None:
    check_new_names([name])
    for other in drafted:
        if other != name and other.lower() == name.lower():
            raise ValidationError(f"{name} differs only in case from {other}. Use one spelling.")
    parts = set(re.split(r"[\s,;]+", name))
    if User.objects.filter(username__in=parts).count() == len(parts):
        raise ValidationError(f"“{name}” is several logins. Give each by itself.")
