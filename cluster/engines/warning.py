"""The warning that a run gets before its time limit. `warn.sh` decides which processes hear it."""

import signal
from pathlib import Path
from typing import Final

from cluster.engines.protocol import ExecSpec

# It is read now, as an upgrade may move the file while a supervisor lives.
SCRIPT: Final = Path(__file__).with_name("warn.sh").read_text()


def is_warning_due(exec_spec: ExecSpec, left_s: float) -> bool:
    return bool(exec_spec.warning_signal) and left_s <= exec_spec.warning_s


def warning_command(exec_spec: ExecSpec) -> list[str]:
    """Return the command that warns a job, less the process ids of its supervisor and tasks."""
    name = exec_spec.warning_signal
    number = signal.Signals[name].value
    return ["/bin/sh", "-c", SCRIPT, "warn.sh", name.removeprefix("SIG"), str(number)]
