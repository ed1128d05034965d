"""Runs one job's tasks, apart from the server so that it outlives a restart."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

import psutil

from cluster.engines.protocol import Ending, Launch, Outcome, TaskLaunch
from cluster.engines.run_folder import RunFolder

POLL_S: Final = 0.05
GRACE_S: Final = 5
PR_SET_CHILD_SUBREAPER: Final = 36
RUN_FOLDER_VARIABLE: Final = "SHAREWOOD_RUN_FOLDER"


def supervise(folder: RunFolder) -> None:
    launch = folder.read_launch()
    folder.started.touch(exist_ok=False)
    signal.signal(signal.SIGTERM, lambda *_: folder.write_stop(time.time()))
    if sys.platform == "linux":
        # Orphans then become this process's children, so a task cannot leave any behind.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        outcome, exit_code, cause = _run(folder, launch)
    except OSError as error:
        outcome, exit_code, cause = Outcome.FAILED, None, f"It could not be started: {error}."
    _end_descendants(folder)
    folder.write_ending(Ending(launch.run_id, time.time(), outcome, exit_code, cause))


def end_strays(folder: RunFolder) -> None:
    """Kill what a dead supervisor left running, so that its GPUs are really free."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(RUN_FOLDER_VARIABLE) == str(folder.path):
                process.kill()


def _run(folder: RunFolder, launch: Launch) -> tuple[Outcome, int | None, str]:
    script = launch.command if launch.command.startswith("#!") else f"#!/bin/sh\n{launch.command}"
    folder.script.write_bytes(script.encode())
    folder.script.chmod(0o700)
    if _sat_out_pause(folder) and folder.stop.exists():
        return Outcome.STOPPED, None, ""
    began = time.monotonic()
    processes = {
        task.name: subprocess.Popen(
            [folder.script],
            cwd=folder.work,
            env=_environment(folder, launch, task, rank),
            start_new_session=True,
        )
        for rank, task in enumerate(launch.tasks)
    }
    while True:
        codes = {name: process.poll() for name, process in processes.items()}
        for name, code in codes.items():
            if code and code < 0:
                return Outcome.FAILED, 128 - code, f"Task {name} was killed by signal {-code}."
            if code:
                return Outcome.FAILED, code, f"Task {name} exited with code {code}."
        if None not in codes.values():
            return Outcome.SUCCEEDED, 0, ""
        if folder.stop.exists():
            return Outcome.STOPPED, None, ""
        if launch.time_limit_s is not None and time.monotonic() - began > launch.time_limit_s:
            return Outcome.TIMED_OUT, None, ""
        began += _sat_out_pause(folder)
        time.sleep(POLL_S)


def _sat_out_pause(folder: RunFolder) -> float:
    """For how many seconds."""
    if not folder.pause.exists():
        return 0
    began = time.monotonic()
    with _frozen():
        while folder.pause.exists() and not folder.stop.exists():
            time.sleep(POLL_S)
    return time.monotonic() - began


@contextlib.contextmanager
def _frozen() -> Iterator[set[psutil.Process]]:
    stopped: set[psutil.Process] = set()
    # A process may fork just before it stops.
    while fresh := set(_descendants()) - stopped:
        _signal(fresh, signal.SIGSTOP)
        stopped |= fresh
    yield stopped
    _signal(stopped, signal.SIGCONT)


def _environment(folder: RunFolder, launch: Launch, task: TaskLaunch, rank: int) -> dict[str, str]:
    return {
        **os.environ,
        RUN_FOLDER_VARIABLE: str(folder.path),
        "SHAREWOOD_JOB_ID": str(launch.job_id),
        "SHAREWOOD_TASK": task.name,
        "SHAREWOOD_NODE": task.node,
        "RANK": str(rank),
        "WORLD_SIZE": str(len(launch.tasks)),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, task.gpus)),
    }


def _end_descendants(folder: RunFolder) -> None:
    """Ask first, then insist until none is left: a dying process may fork another."""
    asked_at = time.time()
    with _frozen() as processes:
        _signal(processes, signal.SIGTERM)
    while descendants := _descendants():
        if time.time() > max(asked_at + GRACE_S, folder.read_stop() or 0):
            _signal(descendants, signal.SIGKILL)
        psutil.wait_procs(descendants, timeout=0.25)


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    supervise(RunFolder(Path(sys.argv[1])))
