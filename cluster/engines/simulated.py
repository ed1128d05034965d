"""Runs that are only timers."""

import heapq

from cluster.engines.protocol import Ending, Launch, LogPart, Outcome


class SimulatedEngine:
    def __init__(self) -> None:
        self._due: dict[int, Ending] = {}
        self._timers: list[tuple[float, int]] = []
        self._ended: dict[int, Ending] = {}

    def launch(self, launch: Launch) -> None:
        if launch.run_id in self._due or launch.run_id in self._ended:
            return
        duration_s, limit_s = launch.duration_s or 0, launch.time_limit_s
        if limit_s is not None and duration_s > limit_s:
            ending = Ending(launch.run_id, launch.started_at + limit_s, Outcome.TIMED_OUT)
        else:
            ending = Ending(launch.run_id, launch.started_at + duration_s, Outcome.SUCCEEDED, 0)
        self._due[launch.run_id] = ending
        heapq.heappush(self._timers, (ending.at, launch.run_id))

    def stop(self, run_id: int, now: float) -> None:
        if run_id in self._due and self._due[run_id].at > now:
            del self._due[run_id]
            self._ended[run_id] = Ending(run_id, now, Outcome.STOPPED)

    def endings(self, now: float) -> list[Ending]:
        while self._timers and self._timers[0][0] <= now:
            _, run_id = heapq.heappop(self._timers)
            if run_id in self._due:
                self._ended[run_id] = self._due.pop(run_id)
        return list(self._ended.values())

    def forget(self, run_id: int) -> None:
        self._ended.pop(run_id, None)

    def read_log(self, run_id: int, *, limit: int, offset: int | None = None) -> LogPart:
        return LogPart(b"", offset or 0)
