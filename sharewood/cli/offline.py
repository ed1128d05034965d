"""Commands that need no server and no database."""

import json
import time
from typing import TYPE_CHECKING

import click

from cluster.formats.text import Source
from sharewood.cli.common import TextFile, json_option

if TYPE_CHECKING:
    from scheduling.algorithms.placement.strategies.base import Strategy

seed_option = click.option("--seed", type=int, default=0, show_default=True)


@click.command()
@click.argument("file", type=TextFile())
@click.option("--ties", type=click.Choice(["documented", "slurm"]), default="documented")
def rank(file: Source, ties: str) -> None:
    """Fair Tree of a share tree, printed as `sshare -a -l -m -P` would."""
    import numpy as np

    from fairshare.algorithms.fair_tree import Ties, fair_tree
    from fairshare.algorithms.listing import ListingError, tree_from_listing
    from fairshare.formats.shares import read_shares
    from fairshare.formats.sshare import write_sshare

    try:
        tree, usage = tree_from_listing(read_shares(file))
    except ListingError as error:
        raise file.error(error.line, str(error)) from None
    ranking = fair_tree(tree.arrays, np.array(usage, dtype=object), Ties(ties))
    click.echo(write_sshare(tree, ranking), nl=False)


@click.command()
@click.argument("file", type=TextFile())
@click.option("--strategy", default="bestfit", show_default=True)
@seed_option
@json_option
def place(file: Source, strategy: str, seed: int, as_json: bool) -> None:
    """Place the tasks of a JSON instance on its nodes."""
    from scheduling.algorithms.placement.network import placement_cost
    from scheduling.algorithms.placement.strategies.base import Tuning
    from scheduling.formats.instance import read_instance

    tuning = Tuning(seed=seed)
    placer, instance = strategy_class(strategy)(tuning), read_instance(file)
    began = time.process_time()
    result = placer.place(instance.capacity, instance.jobs)
    seconds = time.process_time() - began

    nodes = cost = None
    if result:
        nodes, shapes = (
            instance.nodes_by_task(result),
            [constrained.shape for constrained in instance.jobs],
        )
        cost = placement_cost(
            instance.capacity.inventory, tuning.distances, shapes, result.placements
        )
    if as_json:
        click.echo(json.dumps({"placement": nodes, "cost": cost, "seconds": seconds}))
    elif nodes:
        click.echo("".join(f"{task}\t{node}\n" for task, node in nodes.items()), nl=False)
        click.echo(f"Cost {cost:.4f}, found in {seconds:.3f} CPU seconds.")
    else:
        click.echo(f"{strategy} found no placement for all of the tasks.")


def strategy_class(name: str) -> "type[Strategy]":
    """Return the named strategy, or fail with a message that lists the valid names."""
    from scheduling.algorithms.placement.strategies import strategy_named

    try:
        return strategy_named(name)
    except LookupError as error:
        raise click.ClickException(str(error)) from None


COMMANDS = (rank, place)
