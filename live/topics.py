"""What browsers can subscribe to. Each app registers its own topics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from people.models import User

State = dict[str, dict[str, Any]]
"""Named tables of rows by key. No row is None: in a patch, that means removed."""


@dataclass(frozen=True)
class Topic:
    name: str
    follows: tuple[str, ...]
    """The subjects whose revisions it changes with."""
    build: Callable[[], State] = dict
    """A topic with no state only tells pages when to refetch."""
    may_read: Callable[[User], bool] = lambda user: user.is_active


TOPICS: dict[str, Topic] = {}


def register(topic: Topic) -> None:
    TOPICS[topic.name] = topic


def difference(old: State, new: State) -> State:
    """The patch that turns one state of a topic into a later one."""
    patch = {}
    for name, table in new.items():
        before = old[name]
        changed = {key: row for key, row in table.items() if before.get(key) != row}
        changed.update(dict.fromkeys(before.keys() - table.keys()))
        if changed:
            patch[name] = changed
    return patch
