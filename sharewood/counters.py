"""The id counters of jobs and runs, which must not repeat whatever becomes of the database."""

from collections.abc import Mapping

from django.conf import settings
from django.db import connection

JOBS, RUNS = "scheduling_job", "scheduling_run"


def last_ids() -> dict[str, int]:
    """Return the highest id used so far in each table, counting the runs' folders too.

    A new run with the id of an old folder would take that run's log and result for its own.
    """
    with connection.cursor() as cursor:
        last = {}
        for table in (JOBS, RUNS):
            if connection.vendor == "sqlite":
                cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [table])
            else:
                cursor.execute(
                    "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))", [table]
                )
            last[table] = cursor.fetchone()[0] or 0
    folders = [int(path.name) for path in settings.HOME.glob("runs/*") if path.name.isdecimal()]
    return last | {RUNS: max([last[RUNS], *folders])}


def advance_id_sequences(earlier: Mapping[str, int]) -> None:
    """Advance each table's id sequence past every id used here or given in `earlier`."""
    with connection.cursor() as cursor:
        for table, last in last_ids().items():
            if not (last := max(last, earlier.get(table, 0))):
                continue
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last])
            else:
                cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])
