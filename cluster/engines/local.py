"""Runs that are real processes on this machine, each under a supervisor of its own."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Final

from cluster.engines.protocol import Ending, Launch, LogPart, Outcome
from cluster.engines.run_folder import RunFolder
from cluster.engines.supervisor import end_strays

# Everything else in the service's environment may be a secret.
INHERITED_VARIABLES: Final = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")


class LocalEngine:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watched: set[int] = set()
        self._failed_launches: dict[int, Ending] = {}
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def launch(self, launch: Launch) -> None:
        if launch.run_id in self._watched:
            return
        self._watched.add(launch.run_id)
        folder = self._run_folder(launch.run_id)
        try:
            folder.work.mkdir(parents=True, exist_ok=True)
            folder.set_paused(launch.suspended_at is not None)
            with folder.lock.open("ab") as lock:
                if _try_lock(lock) and not folder.started.exists():
                    folder.write_launch(launch)
                    self._supervisors.append(_start_supervisor(folder, lock))
        except OSError as error:
            cause = f"It could not be launched: {error}."
            ending = Ending(launch.run_id, time.time(), Outcome.FAILED, None, cause)
            self._failed_launches[launch.run_id] = ending

    def stop(self, run_id: int, by: float) -> None:
        if run_id not in self._failed_launches:
            self._run_folder(run_id).write_stop(by)

    def suspend(self, run_id: int, now: float) -> None:
        if run_id not in self._failed_launches:
            self._run_folder(run_id).set_paused(True)

    def resume(self, run_id: int, now: float) -> None:
        self._run_folder(run_id).set_paused(False)

    def endings(self, now: float) -> list[Ending]:
        self._supervisors = [process for process in self._supervisors if process.poll() is None]
        endings = (self._ending(run_id, now) for run_id in sorted(self._watched))
        return [ending for ending in endings if ending]

    def forget(self, run_id: int) -> None:
        self._watched.discard(run_id)
        self._failed_launches.pop(run_id, None)

    def read_log(self, run_id: int, *, limit: int, offset: int | None = None) -> LogPart:
        try:
            with self._run_folder(run_id).log.open("rb") as log:
                size = log.seek(0, os.SEEK_END)
                start = log.seek(max(0, size - limit) if offset is None else min(offset, size))
                return LogPart(log.read(limit), start)
        except FileNotFoundError:
            return LogPart(b"", 0)

    def _ending(self, run_id: int, now: float) -> Ending | None:
        if run_id in self._failed_launches:
            return self._failed_launches[run_id]
        folder = self._run_folder(run_id)
        if _is_supervised(folder):
            return None
        if ending := folder.read_ending():
            return ending
        end_strays(folder)
        return Ending(run_id, now, Outcome.FAILED, None, "Its supervisor was lost.")

    def _run_folder(self, run_id: int) -> RunFolder:
        return RunFolder(self._folder / str(run_id))


def _start_supervisor(folder: RunFolder, lock: IO[bytes]) -> subprocess.Popen[bytes]:
    with folder.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "cluster.engines.supervisor", str(folder.path)],
            # Python puts the working folder on its path, which finds this very package.
            cwd=Path(__file__).parents[2],
            env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )


def _is_supervised(folder: RunFolder) -> bool:
    try:
        with folder.lock.open("rb") as lock:
            return not _try_lock(lock)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
