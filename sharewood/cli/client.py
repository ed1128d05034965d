"""Commands that look at a server's jobs and act on them, over HTTP alone."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Sequence
from typing import Any, Final

import click
from click.shell_completion import CompletionItem

from sharewood.cli import tables
from sharewood.cli.common import json_option, warn
from sharewood.cli.connection import Connection, Unreachable, forget_login

LIVE: Final = ("pending", "running", "suspended", "cancelling", "requeuing")
POLL_S: Final = 0.25
MAX_OUTAGE_S: Final = 300


class JobId(click.ParamType):
    """A job argument: 12, or 12_3 for an element or a replica of job 12."""

    name = "job"

    def convert(self, value: str, param: Any, ctx: Any) -> int:
        if not (match := re.fullmatch("([0-9]{1,18})(?:_([0-9]{1,9}))?", value)):
            self.fail(f"{value!r} is not a job such as 12 or 12_3")
        if match[2] is None:
            return int(value)
        members = Connection.current().get("jobs/", parent=match[1], index=match[2])["results"]
        if not members:
            raise click.ClickException(f"Job {match[1]} has not issued a member {match[2]}.")
        return members[0]["id"]

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        with contextlib.suppress(click.ClickException):
            server = Connection.current()
            jobs = server.get("jobs/", user=server.get("me/")["name"], order="queue")["results"]
            items = [CompletionItem(str(job["id"]), help=job["name"]) for job in jobs]
            return [item for item in items if item.value.startswith(incomplete)]
        return []


@click.command()
@click.argument("url", required=False)
@click.option("--token", "asks_token", is_flag=True, help="Paste a token, and not a password.")
def login(url: str | None, asks_token: bool) -> None:
    """Remember a server, and who you are there."""
    server = Connection(Connection.current(url).url)
    if asks_token:
        token = click.prompt("Token", hide_input=True, err=True).strip()
    else:
        name, password = (
            click.prompt("Name", err=True),
            click.prompt("Password", hide_input=True, err=True),
        )
        token = server.post("tokens/", {"username": name, "password": password})["token"]
    server = server._replace(token=token)
    name = server.get("me/")["name"]
    server.remember()
    click.echo(f"Logged in to {server.url} as {name}.")


@click.command()
def logout() -> None:
    """Forget the remembered login, and revoke its token."""
    server = Connection.remembered()
    forget_login()
    try:
        if server.token:
            server.post("tokens/revoke/")
    except click.ClickException as error:
        click.echo(f"Warning: the token was not revoked. {error.message}", err=True)


@click.command()
@click.option("--user", "-u", help="Only this user's jobs.")
@click.option("--me", is_flag=True, help="Only your own.")
@click.option("--partition", "-p")
@click.option("--all", "with_ended", is_flag=True, help="Those that have ended, too.")
@click.option("--limit", type=click.IntRange(1, 1000), default=100, show_default=True)
@json_option
def queue(
    user: str | None, me: bool, partition: str | None, with_ended: bool, limit: int, as_json: bool
) -> None:
    """Waiting jobs in the queue's order, and then running ones."""
    server = Connection.current()
    user = server.get("me/")["name"] if me else user
    states = None if with_ended else LIVE
    page = server.get(
        "jobs/", order="queue", state=states, user=user, partition=partition, limit=limit
    )
    click.echo(json.dumps(page["results"]) if as_json else tables.jobs(page["results"]))
    if page["next"]:
        click.echo(f"These are the first {limit} of {page['count']:,}. See --limit.", err=True)


@click.command()
@click.argument("job", type=JobId())
@json_option
def show(job: int, as_json: bool) -> None:
    """One job: where it runs or why it waits, and its history."""
    server = Connection.current()
    details = server.get(f"jobs/{job}/")
    if as_json:
        click.echo(json.dumps(details))
        return
    click.echo(tables.job(details))
    if details["kind"] != "plain":
        click.echo(f"\n{tables.jobs(server.get('jobs/', parent=job)['results'])}")
    warn(details["warnings"])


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


def _job_command(verb: str, summary: str) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("jobs", type=JobId(), nargs=-1, required=True)
    @json_option
    def act(jobs: Sequence[int], as_json: bool) -> None:
        server, has_failed = Connection.current(), False
        for job_id in jobs:
            try:
                job = server.post(f"jobs/{job_id}/{verb}/")
            except Unreachable:
                raise
            except click.ClickException as refusal:
                refusal.show()
                has_failed = True
            else:
                click.echo(
                    json.dumps(job) if as_json else f"Job {job_id} is {tables.state_of(job)}."
                )
        sys.exit(int(has_failed))

    return act


@click.command()
@json_option
def nodes(as_json: bool) -> None:
    """The nodes, and what is free on each."""
    rows = Connection.current().every("nodes/")
    click.echo(json.dumps(rows) if as_json else tables.nodes(rows))


@click.command()
@json_option
def shares(as_json: bool) -> None:
    """The share tree, with usage and fair-share factors."""
    rows = Connection.current().every("associations/")
    click.echo(json.dumps(rows) if as_json else tables.shares(rows))


COMMANDS = (
    *(login, logout, queue, show, logs, nodes, shares),
    _job_command("cancel", "Stop jobs, or take them out of the queue."),
    _job_command("hold", "Keep waiting jobs from starting."),
    _job_command("release", "Let held jobs start."),
)
