"""Runs that Slurm carries out, on the nodes that Sharewood chose.

The calls of the protocol only note what is wanted. A thread of its own makes Slurm follow, so a
slow controller never stalls the cycle.
"""

import logging
import os
import secrets
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Final

from filelock import FileLock

from cluster.engines.accounts import why_not_allowed
from cluster.engines.protocol import Ending, Launch, LogPart, Outcome
from cluster.engines.run_folder import RunFolder
from cluster.formats.slurm.values import parse_span_s
from slurm.commands import Slurm, SlurmError
from slurm.engine.run import SlurmRun, SqueueRow
from slurm.formats.jobs import exit_code_of

log = logging.getLogger(__name__)

POLL_S: Final = 1
FIELDS: Final = (
    "JobID",
    "HetJobID",
    "State",
    "exit_code",
    "TimeUsed",
    "Reason",
    "UserID",
    "Comment",
)


def tag_prefix(site: str) -> str:
    """A run's tag is this and its id."""
    return f"sharewood-{site}-"


class SlurmEngine:
    def __init__(self, folder: Path, slurm: Slurm, site: str, uids: range) -> None:
        self._folder, self._slurm, self._site, self._uids = folder, slurm, site, uids
        self._runs: dict[int, SlurmRun] = {}
        self._ended: dict[int, Ending] = {}
        self._news = threading.Event()
        self._worker: threading.Thread | None = None

    def launch(self, launch: Launch) -> None:
        key, folder = launch.run_id, self._run_folder(launch.run_id)
        if key in self._runs or key in self._ended:
            return
        if ending := folder.read_ending():
            self._ended[key] = ending
            return
        if launch.unix_user and (cause := why_not_allowed(launch.unix_user, self._uids)):
            self._ended[key] = Ending(key, time.time(), Outcome.FAILED, None, cause)
            return
        folder.make(for_group=os.getuid() == 0)
        folder.set_paused(launch.suspended_at is not None)
        self._runs[key] = SlurmRun(self._slurm, folder, launch, f"{tag_prefix(self._site)}{key}")
        self._wake()

    def stop(self, run_id: int, by: float) -> None:
        if run_id in self._runs and self._run_folder(run_id).read_stop() != by:
            self._run_folder(run_id).write_stop(by)
            self._wake()

    def suspend(self, run_id: int, now: float) -> None:
        self._set_paused(run_id, True)

    def resume(self, run_id: int, now: float) -> None:
        self._set_paused(run_id, False)

    def endings(self, now: float) -> list[Ending]:
        if self._runs:
            self._keep_working()
        return list(self._ended.copy().values())

    def forget(self, run_id: int) -> None:
        self._ended.pop(run_id, None)

    def read_log(self, run_id: int, *, limit: int, offset: int | None = None) -> LogPart:
        return self._run_folder(run_id).read_log(limit, offset)

    def _set_paused(self, run_id: int, is_paused: bool) -> None:
        if run_id in self._runs:
            self._run_folder(run_id).set_paused(is_paused)
            self._wake()

    def _wake(self) -> None:
        self._news.set()
        self._keep_working()

    def _keep_working(self) -> None:
        if not (self._worker and self._worker.is_alive()):
            self._worker = threading.Thread(target=self._work, daemon=True)
            self._worker.start()

    def _work(self) -> None:
        while self._runs:
            self._news.clear()
            began = time.monotonic()
            try:
                with FileLock(self._folder / "slurm.lock"):
                    self._advance_all()
            except OSError as error:
                log.warning("Slurm's jobs are left as they are for now. %s", error)
                time.sleep(POLL_S)
            self._news.wait(max(POLL_S, time.monotonic() - began))

    def _advance_all(self) -> None:
        runs = self._runs.copy()
        listed = self._listed({run.uid for run in runs.values()})
        for key, run in runs.items():
            try:
                ending = run.folder.read_ending() or run.advance(listed[run.uid, run.batch.tag])
            except Exception as error:
                if isinstance(error, SlurmError) and error.is_transient:
                    raise
                log.warning("Run %s: %s", key, error, exc_info=not isinstance(error, OSError))
                continue
            if ending:
                run.folder.write_ending(ending)
                run.clear_away()
                self._ended[key] = ending
                del self._runs[key]

    def _listed(self, uids: set[int]) -> dict[tuple[int, str], list[SqueueRow]]:
        # No comment can imitate a line, since nobody knows what separates its fields.
        separator = f"~{secrets.token_hex(8)}~"
        columns = ",".join(f"{field}:{separator}" for field in FIELDS)
        users = ",".join(map(str, uids))
        reply = self._slurm.read(
            "squeue", "-ah", "--states=all", f"--user={users}", f"--Format={columns}"
        )
        listed = defaultdict(list)
        for cells in (line.split(separator) for line in reply.lines()):
            if len(cells) > len(FIELDS):
                job, leader, state, status, used, reason, uid, tag, _ = cells
                leader = leader if leader.isdecimal() else job
                figures = exit_code_of(int(status)), parse_span_s(used) or 0
                listed[int(uid), tag].append(
                    SqueueRow(leader, state, *figures, reason, job == leader)
                )
        return listed

    def _run_folder(self, run_id: int) -> RunFolder:
        return RunFolder(self._folder / str(run_id))
