"""`sharewood logs`, and following a job to its end."""

import json
import time
from typing import Any, Final

import click

from sharewood.cli.common import json_option
from sharewood.cli.connection import Connection, Unreachable
from sharewood.cli.job_ids import LIVE, JobId

POLL_S: Final = 0.25
MAX_OUTAGE_S: Final = 300


@click.command()
@click.argument("job", type=JobId())
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@json_option
def logs(job: int, follow: bool, as_json: bool) -> None:
    """A job's output, from its beginning."""
    log = Log(Connection.current(), job, as_json=as_json)
    if follow:
        log.follow()
    else:
        log.print_new_output()


class Log:
    """A reader of one job's log, which remembers how far it has printed."""

    def __init__(
        self, server: Connection, job: int, *, as_json: bool = False, to_errors: bool = False
    ) -> None:
        self.server, self.job, self.as_json, self.to_errors = server, job, as_json, to_errors
        self._run, self._offset = "", 0

    def print_new_output(self) -> None:
        """Print what the log has gained, starting over if the job has a new run."""
        while True:
            data, headers = self.server.call(f"jobs/{self.job}/log/", {"offset": self._offset})
            is_other_run, self._run = headers["Log-Run"] != self._run, headers["Log-Run"]
            if is_other_run and self._offset:
                self._offset = 0
                continue
            if not data:
                return
            self._offset += len(data)
            if self.as_json:
                click.echo(json.dumps({"id": self.job, "log": data.decode(errors="replace")}))
            else:
                click.echo(data, nl=False, err=self.to_errors)

    def follow(self) -> dict[str, Any]:
        """Print the log until the job ends, and return the job. Sit out a restart of the server."""
        answered_at, printed_code = None, ""
        while True:
            try:
                job = self.server.get(f"jobs/{self.job}/")
                self.print_new_output()
            except Unreachable:
                if answered_at is None or time.monotonic() - answered_at > MAX_OUTAGE_S:
                    raise
            else:
                answered_at = time.monotonic()
                if job["state"] not in LIVE:
                    return job
                if (reason := job["reason"]) and reason["code"] not in (
                    printed_code,
                    "next_cycle",
                    "searching",
                ):
                    printed_code = reason["code"]
                    click.echo(reason["text"], err=True)
            time.sleep(POLL_S)
