"""The topics that browsers can subscribe to. Each app registers its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from people.models import User

State = dict[str, dict[str, Any]]
"""Named tables of rows by key. No row is None: in a patch, that means removed."""


@dataclass(frozen=True)
class Topic:
    """A named state that is rebuilt and pushed to subscribers when its subjects change."""

    name: str
    follows: tuple[str, ...]
    """The subjects whose revisions it changes with."""
    build: Callable[[], State] = dict
    """The builder of its state. A topic with no state only tells pages when to refetch."""
    may_read: Callable[[User], bool] = lambda user: user.is_active


TOPICS: dict[str, Topic] = {}


def register(topic: Topic) -> None:
    TOPICS[topic.name] = topic


def difference(old: State, new: State) -> State:
    """Return the patch that turns one state of a topic into a later one."""
    patch = {}
    for name, table in new.items():
        before = old[name]
        changed = {key: row for key, row in table.items() if before.get(key) != row}
        changed.update(dict.fromkeys(before.keys() - table.keys()))
        if changed:
            patch[name] = changed
    return patch
