"""Runs that are only timers."""

import hashlib
import heapq
import math
import random
from collections.abc import Mapping

from cluster.engines.protocol import DesiredRun, Ending, Launch, Observation, Outcome


class SimulatedEngine:
    """Works out when each run would end, and reports that once the moment has come."""

    def __init__(self) -> None:
        self._expected: dict[int, Ending] = {}
        self._timers: list[tuple[float, int]] = []
        self._ended: dict[int, Ending] = {}

    def reconcile(self, desired: Mapping[int, DesiredRun | None]) -> None:
        for run_id, run in desired.items():
            if run is None:
                self._ended.pop(run_id, None)
                self._expected.pop(run_id, None)
            elif run_id not in self._ended:
                ending = self._expected[run_id] = _expected_ending(run)
                if ending.at < math.inf:
                    heapq.heappush(self._timers, (ending.at, run_id))

    def observe(self, now: float) -> Observation:
        while self._timers and self._timers[0][0] <= now:
            _, run_id = heapq.heappop(self._timers)
            if run_id in self._expected and self._expected[run_id].at <= now:
                self._ended[run_id] = self._expected.pop(run_id)
        return Observation(list(self._ended.values()))

    def next_ending(self) -> float:
        """Return a moment before which no run ends. One may have been put off meanwhile."""
        return self._timers[0][0] if self._timers else math.inf


def _expected_ending(run: DesiredRun) -> Ending:
    """Return how the run ends if nothing changes. For a suspended one, that is at infinity."""
    launch = run.launch
    duration_s, limit_s = launch.duration_s or 0, launch.time_limit_s or math.inf
    at = launch.started_at + run.suspended_s + min(duration_s, limit_s)
    if run.suspended_at is not None and run.suspended_at < at:
        at = math.inf
    if run.stop_by is not None and run.stop_by < at:
        return Ending(launch.run_id, run.stop_by, Outcome.STOPPED)
    if duration_s > limit_s:
        return Ending(launch.run_id, at, Outcome.TIMED_OUT)
    return Ending(launch.run_id, at, Outcome.SUCCEEDED, 0, digest=_digest(launch))


def _digest(launch: Launch) -> str:
    """Replicas give the same result, unless a fault makes one give a result of its own."""
    if not launch.exec_spec.compare:
        return ""
    is_wrong = random.Random(launch.run_id).random() < launch.fault_rate
    return hashlib.sha256(
        f"{launch.metadata.parent} {is_wrong and launch.run_id}".encode()
    ).hexdigest()
