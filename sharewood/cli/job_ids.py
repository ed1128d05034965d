"""Jobs as arguments of commands."""

import contextlib
import re
from typing import Any, Final

import click
from click.shell_completion import CompletionItem

from sharewood.cli.connection import Connection

LIVE: Final = ("pending", "running", "suspended", "cancelling", "requeuing")


class JobId(click.ParamType):
    """A job argument: 12, or 12_3 for an element or a replica of job 12."""

    name = "job"

    def convert(self, value: str, param: Any, ctx: Any) -> int:
        if not re.fullmatch("[0-9]{1,18}(_[0-9]{1,9})?", value):
            self.fail(f"{value!r} is not a job such as 12 or 12_3")
        return Connection.current().get(f"jobs/{value}/")["id"] if "_" in value else int(value)

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        with contextlib.suppress(click.ClickException):
            server = Connection.current()
            jobs = server.get("jobs/", user=server.get("me/")["name"], order="queue")["results"]
            items = [CompletionItem(str(job["id"]), help=job["name"]) for job in jobs]
            return [item for item in items if item.value.startswith(incomplete)]
        return []
