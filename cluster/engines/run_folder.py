"""The files through which the local engine and a run's supervisor talk."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from cluster.engines.protocol import Ending, Launch, LogPart, Outcome


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / "lock"
        """Held for as long as a supervisor lives, whatever becomes of its process id."""
        self.started = path / "started"
        """Holds the supervisor's process id."""
        self.stop = path / "stop"
        self.pause = path / "pause"
        self.log = path / "log"
        self.work = path / "work"

    def write_launch(self, launch: Launch) -> None:
        self._write("launch.json", asdict(launch))

    def read_launch(self) -> Launch:
        return Launch.from_json(json.loads((self.path / "launch.json").read_bytes()))

    def write_ending(self, ending: Ending) -> None:
        self._write("ending.json", asdict(ending))

    def read_ending(self) -> Ending | None:
        try:
            fields = json.loads((self.path / "ending.json").read_bytes())
        except FileNotFoundError:
            return None
        return Ending(**{**fields, "outcome": Outcome(fields["outcome"])})

    def write_stop(self, by: float) -> None:
        if self.read_stop() != by:
            self._write(self.stop.name, by)

    def read_stop(self) -> float | None:
        return json.loads(self.stop.read_bytes()) if self.stop.exists() else None

    def read_log(self, limit: int, offset: int | None) -> LogPart:
        try:
            with self.log.open("rb") as log:
                size = log.seek(0, os.SEEK_END)
                start = log.seek(max(0, size - limit) if offset is None else min(offset, size))
                return LogPart(log.read(limit), start)
        except FileNotFoundError:
            return LogPart(b"", 0)

    def set_paused(self, is_paused: bool) -> None:
        if is_paused:
            self.pause.touch()
        else:
            self.pause.unlink(missing_ok=True)

    def _write(self, name: str, record: object) -> None:
        partial = self.path / f"{name}.partial"
        with partial.open("w") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)
