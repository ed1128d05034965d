"""The `sharewood` command. Each subcommand imports what it needs, so the rest start quickly."""

import gc
import os
from typing import Any

import click

from cluster.formats.text import FormatError
from sharewood.cli import client, files, offline, site, upkeep
from sharewood.cli.simulate import lab_run, simulate
from sharewood.cli.slurm import slurm
from sharewood.cli.submit import submit


class Sharewood(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (FormatError, OSError, UnicodeError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Sharewood)
@click.version_option(package_name="sharewood")
def main() -> None:
    """A fair-share GPU scheduler with a live dashboard."""
    # The arrays here are small, and a pool of BLAS threads would only spin and take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A long queue is a million small objects. At Python's own threshold, sweeping them all for
    # cycles would stop the process for a tenth of a second, every few seconds.
    gc.set_threshold(50_000, 20, 20)


for command in (
    submit,
    slurm,
    simulate,
    lab_run,
    *client.COMMANDS,
    *site.COMMANDS,
    *upkeep.COMMANDS,
    *files.COMMANDS,
    *offline.COMMANDS,
):
    main.add_command(command)
