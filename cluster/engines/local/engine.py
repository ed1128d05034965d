"""Runs that are real processes on this machine, each under a supervisor of its own."""

import fcntl
import logging
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Final

import psutil

from cluster.engines.accounts import why_not_allowed
from cluster.engines.local.process_tree import descendants, end_strays
from cluster.engines.protocol import Ending, Launch, LogPart, Outcome, is_disk_full
from cluster.engines.run_folder import RunFolder

# Everything else in the service's environment may be a secret.
INHERITED_VARIABLES: Final = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_warn_once = lru_cache(logging.getLogger(__name__).warning)


class LocalEngine:
    def __init__(self, folder: Path, uids: range | None = None) -> None:
        """With `uids`, each job runs as its owner's Unix account, which must be among them."""
        self._folder, self._uids = folder, uids
        self._watched: set[int] = set()
        self._failed_launches: dict[int, Ending] = {}
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def launch(self, launch: Launch) -> None:
        if launch.run_id in self._watched:
            return
        folder = self._run_folder(launch.run_id)
        if folder.started.exists():
            # It may well be running, so no error from here on may count as its failure.
            self._watched.add(launch.run_id)
            folder.set_paused(launch.suspended_at is not None)
            return
        try:
            folder.make(for_group=bool(self._uids))
            folder.set_paused(launch.suspended_at is not None)
            with folder.lock.open("ab") as lock:
                if _try_lock(lock) and not folder.started.exists():
                    folder.write_launch(self._with_account(launch))
                    self._supervisors.append(_start_supervisor(folder, lock))
        except OSError as error:
            if is_disk_full(error):
                raise
            cause = f"It could not be launched. {error}"
            ending = Ending(launch.run_id, time.time(), Outcome.FAILED, None, cause)
            self._failed_launches[launch.run_id] = ending
        self._watched.add(launch.run_id)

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
        return self._run_folder(run_id).read_log(limit, offset)

    def processes(self, run_id: int) -> list[psutil.Process]:
        folder = self._run_folder(run_id)
        pid = folder.started.read_text() if folder.started.exists() else ""
        return descendants(int(pid)) if pid and not folder.read_ending() else []

    def _ending(self, run_id: int, now: float) -> Ending | None:
        if run_id in self._failed_launches:
            return self._failed_launches[run_id]
        folder = self._run_folder(run_id)
        try:
            if _is_supervised(folder):
                return None
            if ending := folder.read_ending():
                return ending
        except OSError as error:
            # Not knowing is no reason to free its GPUs, nor to overlook the other runs.
            _warn_once(f"What became of run {run_id} cannot be read: {error}")
            return None
        end_strays(str(folder.path))
        return Ending(run_id, now, Outcome.LOST, None, "It was lost, as happens in a reboot.")

    def _with_account(self, launch: Launch) -> Launch:
        if not self._uids:
            return replace(launch, unix_user="")
        if cause := why_not_allowed(launch.unix_user, self._uids):
            raise PermissionError(cause)
        return launch

    def _run_folder(self, run_id: int) -> RunFolder:
        return RunFolder(self._folder / str(run_id))


def _start_supervisor(folder: RunFolder, lock: IO[bytes]) -> subprocess.Popen[bytes]:
    with folder.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "cluster.engines.local.supervisor", str(folder.path)],
            # Python puts the working folder on its path, which finds this very package.
            cwd=Path(__file__).parents[3],
            env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            umask=0o077,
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
