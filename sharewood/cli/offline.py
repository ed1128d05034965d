"""Commands that need no server and no database."""

import click

from cluster.formats.text import Source
from sharewood.cli.common import TextFile


@click.command()
@click.argument("file", type=TextFile())
@click.option("--ties", type=click.Choice(["documented", "slurm"]), default="documented")
def rank(file: Source, ties: str) -> None:
    """Fair Tree of a share tree, printed as `sshare -a -l -m -P` would."""
    import numpy as np

    from fairshare.algorithms.fair_tree import Ties, fair_tree
    from fairshare.algorithms.listing import ListingError, standalone
    from fairshare.formats.shares import read_shares
    from fairshare.formats.sshare import write_sshare

    try:
        tree, usage = standalone(read_shares(file))
    except ListingError as error:
        raise file.error(error.line, str(error)) from None
    ranking = fair_tree(tree.arrays, np.array(usage, dtype=object), Ties(ties))
    click.echo(write_sshare(tree, ranking), nl=False)


COMMANDS = (rank,)
