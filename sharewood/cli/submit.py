"""`sharewood submit`: a command or a batch script, in the caller's folder and environment."""

import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final

import click

from cluster.formats.slurm.values import parse_mib, parse_signal, parse_time_s
from cluster.formats.text import Source
from scheduling.formats.sbatch_options import is_batch_script, read_options
from sharewood.cli import tables
from sharewood.cli.common import json_option, warn
from sharewood.cli.connection import Connection
from sharewood.cli.logs import Log
from sharewood.cli.surroundings import surroundings

MAX_SCRIPT: Final = 1_000_000


def _parsed_by(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """Make a click callback that parses an option's text."""

    def convert(context: click.Context, option: click.Option, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


def _parse_gpus(text: str) -> tuple[str, float]:
    model, _, number = text.rpartition(":")
    count = float(number) if number.replace(".", "", 1).isdecimal() else -1
    if count < 0 or (count > 1 and count % 1):
        raise ValueError(f"{text!r} is not a count such as 2, a100:2 or 0.5")
    return model, count


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument(
    "words", metavar="COMMAND...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.option(
    "--gpus",
    "-G",
    callback=_parsed_by(_parse_gpus),
    metavar="[MODEL:]N",
    help="For each task. 0.5 is half of one.",
)
@click.option(
    "--cpus", "-c", "--cpus-per-task", type=int, help="Cores for each task.  [default: 1]"
)
@click.option(
    "--mem", callback=_parsed_by(parse_mib), metavar="SIZE", help="For each task: 16G, or MiB."
)
@click.option("--tasks", "-n", "--ntasks", type=int, help="Copies that run together.  [default: 1]")
@click.option(
    "--time",
    "-t",
    "time_limit_s",
    callback=_parsed_by(parse_time_s),
    metavar="TIME",
    help="4h, 90m, 1-12:00:00, or minutes.",
)
@click.option(
    "--signal",
    callback=_parsed_by(parse_signal),
    metavar="SIG@S",
    help="Warn S seconds before the time limit.",
)
@click.option("--name", "-J", "--job-name")
@click.option("--partition", "-p")
@click.option("--account", "-A")
@click.option("--qos", "-q")
@click.option("--nice", type=int)
@click.option("--exclusive", is_flag=True, help="Take whole nodes.")
@click.option(
    "--own-workers", is_flag=True, help="It starts its own, so leave out RANK and LOCAL_RANK."
)
@click.option("--output", "-o", metavar="FILE", help="Copy the log there. %j is the job's id.")
@click.option("--array", "-a", metavar="INDEXES", help="A sweep, such as 0-999%8.")
@click.option("--dependency", "-d", metavar="afterok:ID", help="Or afterany, or afternotok.")
@click.option("--retries", type=int, help="Run again this often if it fails.")
@click.option("--requeue", is_flag=True, help="Run again if a reboot loses it.")
@click.option("--hold", "-H", is_flag=True, help="Wait until it is released.")
@click.option("--host-class", metavar="TYPE", help="Keep to one class of node, such as gpu-fine.")
@click.option("--replicas", type=int, help="Run on this many nodes, and compare the results.")
@click.option("--quorum", type=int, help="How many must agree.  [default: a majority]")
@click.option(
    "--compare", multiple=True, metavar="FILE", help="A result.  [default: standard output]"
)
@click.option("--wait", "-W", is_flag=True, help="Follow the log, and exit with the job's status.")
@click.option("--dry-run", is_flag=True, help="Only say when it would start.")
@click.option("--idempotency-key", "key", default="", help="A repeat with it gets the same job.")
@click.option("--parsable", is_flag=True, hidden=True)
@json_option
def submit(
    words: Sequence[str], wait: bool, as_json: bool, parsable: bool, key: str, **options: Any
) -> None:
    """Queue a command, or a Slurm batch script, and print the job's id.

    sharewood submit --gpus 2 --time 4h -- python train.py
    """
    server, request = Connection.current(), _build_request(words, **options)
    reply = server.post("jobs/", request, key)
    warn(reply["warnings"])
    if options["dry_run"]:
        click.echo(json.dumps(reply) if as_json else tables.forecast(reply))
    elif not wait:
        click.echo(json.dumps(reply) if as_json else reply["id"])
    else:
        click.echo(f"Job {reply['id']} is submitted. Ctrl-C leaves it running.", err=True)
        job = Log(server, reply["id"], to_errors=as_json).follow()
        if as_json:
            click.echo(json.dumps(job))
        if job["state"] != "completed":
            cause = job["history"][-1]["cause"]
            click.echo(f"Job {job['id']} ended as {job['state']}. {cause}", err=True)
            sys.exit(job["exit_code"] or 1)


def _build_request(
    words: Sequence[str],
    gpus: tuple[str, float] | None,
    cpus: int | None,
    mem: float | None,
    tasks: int | None,
    signal: tuple[str, int] | None,
    **options: Any,
) -> dict[str, Any]:
    """Build the API's request from the command's words and options."""
    # What is left out falls to the script's own lines.
    request = {name: value for name, value in options.items() if value is not False and value != ()}
    request |= surroundings()
    if signal:
        request["warning_signal"], request["warning_s"] = signal
    script, (model, count) = _read_script(words[0]), gpus or ("", 0)
    if options["replicas"]:
        # Each replica works in a folder of its own, from which these would not be found.
        results = options["compare"]
        words = [
            str(Path(word).absolute()) if word and word not in results and _is_file(word) else word
            for word in words
        ]
    request |= {"command": script, "arguments": words[1:]} if script else {"arguments": words}
    memory_mib = None if mem is None else math.ceil(mem)
    if is_batch_script(script):
        gres = gpus and ":".join(filter(None, ["gpu", model, f"{count:g}"]))
        flags = {"gres": gres, "cpus-per-task": cpus, "mem": memory_mib, "ntasks": tasks}
        if "job-name" not in read_options(Source(words[0], script)):
            request["name"] = options["name"] or _default_name(words)
        return request | {
            "sbatch": [f"--{name}={value}" for name, value in flags.items() if value is not None]
        }
    # A part of a GPU is rounded up, as on the Submit page, so a job never gets less than it asks.
    amount = (
        {"gpu_milli": math.ceil(round(count * 1000, 6)) or 1}
        if 0 < count < 1
        else {"gpus": int(count)}
    )
    group = {
        "count": tasks,
        "cpus": cpus,
        "memory_mib": memory_mib,
        "gpu_models": [model] if model else [],
        **amount,
    }
    request["name"] = options["name"] or _default_name(words)
    return request | {
        "tasks": [{name: value for name, value in group.items() if value is not None}]
    }


def _read_script(name: str) -> str:
    """Return a file's text if it is a batch script or is not executable, and otherwise "".

    Such a script is stored as it now is.
    """
    if not _is_file(name):
        return ""
    with Path(name).open(errors="replace") as file:
        is_program = shutil.which(name) and not is_batch_script(file.read(MAX_SCRIPT))
    if is_program:
        return ""
    with Path(name).open(encoding="utf-8-sig") as file:
        return file.read(MAX_SCRIPT + 1)


def _default_name(words: Sequence[str]) -> str:
    """Name a job after the first file in its command, or else after the first word."""
    names = (Path(word).name for word in words if _is_file(word))
    name = next(names, Path(words[0]).name).strip()[:100]
    return name if name and name.isprintable() else "job"


def _is_file(word: str) -> bool:
    # Path.is_file raises for a word that is too long to be a path.
    return os.path.isfile(word)  # noqa: PTH113
