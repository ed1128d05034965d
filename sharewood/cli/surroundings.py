"""What a job takes over from the shell that submits it."""

import os
from pathlib import Path
from typing import Any, Final

# The token is a secret, and the rest describe the job that is submitting, if it is one.
LEFT_BEHIND: Final = ("SHAREWOOD_TOKEN", "SHAREWOOD_INDEX", "SHAREWOOD_REPLICA", "SLURM_")


def surroundings() -> dict[str, Any]:
    """Return the caller's folder and environment, as fields of a request."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(LEFT_BEHIND)
    }
    return {"folder": str(Path.cwd()), "environment": variables}
