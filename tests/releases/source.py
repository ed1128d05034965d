"""The source of an earlier release, out of the repository's history."""

import subprocess
from pathlib import Path

COMMITS = {"0.1.0": "797247e"}


def unpack(release, folder):
    """Return whether it could be, which it cannot without git or in a shallow clone."""
    script = 'set -o pipefail; git archive "$0" | tar -xC "$1"'
    command, repository = (
        ["bash", "-c", script, COMMITS[release], folder],
        Path(__file__).parents[2],
    )
    return not subprocess.run(command, cwd=repository, capture_output=True).returncode
