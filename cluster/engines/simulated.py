"""Runs that are only timers."""

import hashlib
import heapq
import math
import random
from dataclasses import replace

from cluster.engines.protocol import Ending, Launch, LogPart, Outcome


class SimulatedEngine:
    def __init__(self) -> None:
        self._launches: dict[int, Launch] = {}
        self._stop_by: dict[int, float] = {}
        self._timers: list[tuple[float, int]] = []
        self._ended: dict[int, Ending] = {}

    def launch(self, launch: Launch) -> None:
        if launch.run_id not in self._launches and launch.run_id not in self._ended:
            self._set(launch)

    def stop(self, run_id: int, by: float) -> None:
        if run_id in self._launches and self._stop_by.get(run_id) != by:
            self._stop_by[run_id] = by
            self._set(self._launches[run_id])

    def suspend(self, run_id: int, now: float) -> None:
        if (launch := self._launches.get(run_id)) and launch.suspended_at is None:
            self._set(replace(launch, suspended_at=now))

    def resume(self, run_id: int, now: float) -> None:
        if (launch := self._launches.get(run_id)) and launch.suspended_at is not None:
            suspended_s = launch.suspended_s + now - launch.suspended_at
            self._set(replace(launch, suspended_s=suspended_s, suspended_at=None))

    def endings(self, now: float) -> list[Ending]:
        while self._timers and self._timers[0][0] <= now:
            _, run_id = heapq.heappop(self._timers)
            if run_id in self._launches and (ending := self._ending(run_id)).at <= now:
                self._ended[run_id] = ending
                del self._launches[run_id]
                self._stop_by.pop(run_id, None)
        return list(self._ended.values())

    def next_ending(self) -> float:
        """At the earliest, since a run may have been suspended meanwhile."""
        return self._timers[0][0] if self._timers else math.inf

    def forget(self, run_id: int) -> None:
        self._ended.pop(run_id, None)

    def read_log(self, run_id: int, *, limit: int, offset: int | None = None) -> LogPart:
        return LogPart(b"", offset or 0)

    def _set(self, launch: Launch) -> None:
        self._launches[launch.run_id] = launch
        if (at := self._ending(launch.run_id).at) < math.inf:
            heapq.heappush(self._timers, (at, launch.run_id))

    def _ending(self, run_id: int) -> Ending:
        """As things stand."""
        launch, stop_by = self._launches[run_id], self._stop_by.get(run_id, math.inf)
        duration_s, limit_s = launch.duration_s or 0, launch.time_limit_s or math.inf
        at = launch.started_at + launch.suspended_s + min(duration_s, limit_s)
        if launch.suspended_at is not None and launch.suspended_at < at:
            at = math.inf
        if stop_by < at:
            return Ending(run_id, stop_by, Outcome.STOPPED)
        if duration_s > limit_s:
            return Ending(run_id, at, Outcome.TIMED_OUT)
        return Ending(run_id, at, Outcome.SUCCEEDED, 0, digest=_digest(launch))


def _digest(launch: Launch) -> str:
    """Replicas give the same result, unless a fault makes one give a result of its own."""
    if not launch.exec_spec.compare:
        return ""
    is_wrong = random.Random(launch.run_id).random() < launch.fault_rate
    return hashlib.sha256(
        f"{launch.metadata.parent} {is_wrong and launch.run_id}".encode()
    ).hexdigest()
