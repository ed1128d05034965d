"""The runner of Slurm's commands. No shell ever reads their arguments."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from cluster.engines.accounts import UnixAccount
from cluster.formats.text import Source

TIMEOUT_S: Final = 120
# Whatever the site's own habits: times in seconds since the epoch, and arrays' ids in full.
PLAIN_OUTPUT: Final = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_UNREACHABLE = re.compile("contact|connect|timed out|zero bytes|munge|temporarily|no answer", re.I)


class SlurmError(OSError):
    """The failure of one of Slurm's commands."""

    @property
    def is_transient(self) -> bool:
        """Return whether Slurm gave no answer, as opposed to refusing."""
        return bool(_UNREACHABLE.search(str(self)))


@dataclass(frozen=True)
class Slurm:
    """One installation of Slurm, reached through its commands."""

    programs: str
    """The folder of sinfo and the rest."""
    conf: str = ""
    timeout_s: float = TIMEOUT_S

    @property
    def variables(self) -> dict[str, str]:
        return {"SLURM_CONF": self.conf} if self.conf else {}

    def read(self, *words: str) -> Source:
        """Run a query with plain output, and return its reply. Raise if the reply is cut off."""
        text = self.run(*words, environment={"PATH": os.defpath, **PLAIN_OUTPUT})
        if text and not text.endswith(("\n", "}")):
            raise SlurmError(f"{words[0]} was cut off in mid-reply.")
        return Source(words[0], text.replace("\0", "\N{REPLACEMENT CHARACTER}"))

    def run(
        self,
        program: str,
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        account: UnixAccount | None = None,
        text: str = "",
    ) -> str:
        """Run a command with `text` as its input, and return its output or raise SlurmError."""
        try:
            result = subprocess.run(
                [Path(self.programs, program), *arguments],
                input=text.encode(),
                capture_output=True,
                cwd="/",
                env={**(environment or {}), **self.variables},
                timeout=self.timeout_s,
                **(account.popen_options if account else {}),
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{program} gave no answer in {self.timeout_s:g} s.") from None
        except OSError as error:
            raise SlurmError(f"{program} cannot be run: {error.strerror}.") from None
        output, errors = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
        # Some of them exit with 0 when they have reached nothing.
        if result.returncode or ("error:" in errors and _UNREACHABLE.search(errors)):
            raise SlurmError(f"{program} failed: {' '.join((errors or output).split())[:500]}")
        return output
