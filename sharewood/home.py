"""The folder that holds a site: its database, secret key and job logs."""

import os
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path


def home_folder() -> Path:
    return (
        Path(os.environ.get("SHAREWOOD_HOME") or user_data_path("sharewood")).expanduser().resolve()
    )


def secret_key(home: Path) -> str:
    """Made on first use, in a folder that only its owner can enter."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = home / "secret_key"
    with FileLock(home / "secret_key.lock"):
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text()
