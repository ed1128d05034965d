"""The watcher of revisions, which builds each topic once for all of this process's sockets."""

import asyncio
import itertools
import logging
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

import orjson
from channels.db import database_sync_to_async
from django.db import Error

from live.revisions import all_revisions
from live.topics import TOPICS, State, difference
from people.passes import Credential, revoked

log = logging.getLogger(__name__)

POLL_S: Final = 0.1
CHECK_PASSES_S: Final = 2
# A topic that is costly to build rests this many times as long, so pages keep their share.
REST_FACTOR: Final = 3


@dataclass
class TopicVersion:
    """One build of a topic's state, with the patch from the build before."""

    topic: str
    follows: tuple[int, ...]
    revision: int
    state: State
    since: int | None = None
    patch: State = field(default_factory=dict)

    def message_after(self, revision: int | None) -> str:
        """Return the patch for a client with the edition before, or else the whole state."""
        return (
            self._patch_message
            if revision is not None and revision == self.since
            else self._state_message
        )

    @cached_property
    def _state_message(self) -> str:
        return self._encode(state=self.state)

    @cached_property
    def _patch_message(self) -> str:
        return self._encode(since=self.since, patch=self.patch)

    def _encode(self, **body: Any) -> str:
        return orjson.dumps({"topic": self.topic, "revision": self.revision, **body}).decode()


@dataclass(eq=False)
class Subscriber:
    """One socket's credentials and topics, and the events that wake it."""

    admitted_by: Credential
    topics: set[str] = field(default_factory=set)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    is_expelled: asyncio.Event = field(default_factory=asyncio.Event)


class Hub:
    """This process's subscribers, and the latest edition of each topic that they want."""

    def __init__(self) -> None:
        self.latest: dict[str, TopicVersion] = {}
        self._subscribers: set[Subscriber] = set()
        self._next_build_at: dict[str, float] = {}
        self._edition_numbers = itertools.count(1)
        self._checked_at = 0.0
        self._watcher: asyncio.Task[None] | None = None

    def join(self, subscriber: Subscriber) -> None:
        """Add or wake the subscriber, and start the watcher if it is not running."""
        self._subscribers.add(subscriber)
        subscriber.has_news.set()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    def leave(self, subscriber: Subscriber) -> None:
        self._subscribers.discard(subscriber)

    def sockets_of(self, user: int | None = None) -> int:
        """Return how many sockets the user has open, or everyone if no user is given."""
        return sum(
            user in (None, subscriber.admitted_by.user) for subscriber in self._subscribers.copy()
        )

    async def _revoke_lapsed_subscribers(self) -> None:
        if time.monotonic() < self._checked_at + CHECK_PASSES_S:
            return
        self._checked_at = time.monotonic()
        check = database_sync_to_async(revoked, thread_sensitive=False)
        lapsed_passes = await check({subscriber.admitted_by for subscriber in self._subscribers})
        for subscriber in self._subscribers:
            if subscriber.admitted_by in lapsed_passes:
                subscriber.is_expelled.set()

    async def _watch(self) -> None:
        build = database_sync_to_async(self._build_editions, thread_sensitive=False)
        while self._subscribers:
            wanted = set().union(*(subscriber.topics for subscriber in self._subscribers))
            self.latest = {name: self.latest[name] for name in wanted & self.latest.keys()}
            try:
                await self._revoke_lapsed_subscribers()
                editions = await build(wanted)
            except Exception as error:
                log.error(
                    "No live updates for now: %s", error, exc_info=not isinstance(error, Error)
                )
                editions = {}
                await asyncio.sleep(1)
            self.latest |= editions
            for subscriber in self._subscribers:
                if subscriber.topics & editions.keys():
                    subscriber.has_news.set()
            await asyncio.sleep(POLL_S)
        self.latest = {}

    def _build_editions(self, wanted: set[str]) -> dict[str, TopicVersion]:
        """Build the wanted topics that are new, or that have changed and are no longer resting."""
        revisions = all_revisions()
        editions = {}
        for name in wanted:
            topic, old, began = TOPICS[name], self.latest.get(name), time.monotonic()
            follows = tuple(revisions.get(subject, 0) for subject in topic.follows)
            if old and (follows == old.follows or began < self._next_build_at[name]):
                continue
            edition = editions[name] = TopicVersion(
                name, follows, next(self._edition_numbers), topic.build()
            )
            if old:
                edition.since, edition.patch = old.revision, difference(old.state, edition.state)
            ended = time.monotonic()
            self._next_build_at[name] = ended + REST_FACTOR * (ended - began)
        return editions


hub = Hub()
