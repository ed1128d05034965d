"""The lock that lets only one process schedule a site."""

from typing import Final

from django.conf import settings
from django.db import connection
from filelock import FileLock, Timeout

SCHEDULER_LOCK: Final = 0x5348_0002
# So that the server frees the lock within seconds of its holder's machine going silent.
KEEP_ALIVE: Final = """
    SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 7000
"""


class Leadership:
    """A file lock on SQLite, and an advisory lock on PostgreSQL.

    The advisory lock belongs to the connection that commits the cycles, so a scheduler that has
    lost it cannot commit either.
    """

    def __init__(self) -> None:
        self._file = FileLock(settings.HOME / "scheduler.lock", timeout=0)

    def take(self) -> bool:
        """Take the lock if it is free, and say whether it was."""
        if connection.vendor == "sqlite":
            try:
                return bool(self._file.acquire())
            except Timeout:
                return False
        with connection.cursor() as cursor:
            cursor.execute(KEEP_ALIVE)
            cursor.execute("SELECT pg_try_advisory_lock(%s)", [SCHEDULER_LOCK])
            return cursor.fetchone()[0]

    def release(self) -> None:
        self._file.release()
        connection.close()
