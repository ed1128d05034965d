"""The Partitions page: rows against cores, a block for each job."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from cluster.models import MaintenanceWindow, Node
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.rows.time_slices import SliceState
from scheduling.models import PartitionRows, QueuePolicy
from scheduling.selectors.jobs import as_time
from scheduling.selectors.load import Load, current_load
from scheduling.selectors.rows import sharing_rows
from scheduling.selectors.rules import current_policy

NODES_PER_PAGE: Final = 64
# Steps of the golden angle keep the colours of neighbouring ids far apart.
HUE_STEP: Final = 137


class Block(NamedTuple):
    """Neighbouring cores that one run holds, in one row of a node."""

    run: RunningJob | None
    """None for cores that other partitions' jobs hold."""
    row: int
    first: int
    cores: int

    @property
    def last(self) -> int:
        return self.first + self.cores - 1

    @property
    def hue(self) -> int:
        return self.run.job * HUE_STEP % 360 if self.run else 0


class Strip(NamedTuple):
    """One node's drawing: its rows, and the blocks in them."""

    node: Node
    rows: int
    blocks: list[Block]


def partitions(request: HttpRequest) -> HttpResponse:
    """Show the list of partitions, and who holds the cores of the chosen one."""
    load, policy = current_load(), QueuePolicy.current()
    inventory, by_id = load.cluster.inventory, load.cluster.partitions
    rows = sharing_rows(load, current_policy())
    members = {key: inventory.in_partition(by_id[key].name).nonzero()[0].tolist() for key in by_id}
    requested = (key for key in by_id if by_id[key].name == request.GET.get("name"))
    key = next(requested, None) or next(iter([*rows, *by_id]), 0)
    page = Paginator(members.get(key, []), NODES_PER_PAGE).get_page(request.GET.get("page"))
    stored = PartitionRows.objects.filter(pk=key).first()
    context = {
        "listed": [
            (
                partition,
                len(members[partition_id]),
                sum(run.partition == partition_id for run in load.runs),
            )
            for partition_id, partition in sorted(
                by_id.items(), key=lambda pair: -pair[1].priority_tier
            )
        ],
        "picked": by_id.get(key),
        "shares_cores": key in rows,
        "policy": policy,
        "slice_ends_at": stored and as_time(SliceState(*stored.turns).ends_at),
        "page": page,
        "strips": _strips(load, key, rows[key].jobs() if key in rows else [[]], list(page)),
        "windows": MaintenanceWindow.objects.filter(ends_at__gt=timezone.now()),
    }
    return render(request, "partitions.html", context)


def _strips(load: Load, partition: int, layout: list[list[int]], nodes: list[int]) -> list[Strip]:
    """Build each node's strip. `layout` has the job ids in each of the partition's rows."""
    row_of = {job: row for row, jobs in enumerate(layout) for job in jobs}
    held: dict[int, dict[int, int]] = {node: defaultdict(int) for node in nodes}
    for number, run in enumerate(load.runs):
        for placement, cores in zip(run.placements, run.cores, strict=True):
            if placement.node in held:
                held[placement.node][number if run.partition == partition else -1] |= cores

    def blocks(node: int) -> Iterator[Block]:
        for number, cores in sorted(held[node].items()):
            run = load.runs[number] if number >= 0 else None
            # One that has lent its cores is drawn below the job that has them.
            row = row_of.get(run.job, len(layout) if run.displaced_by else 0) if run else 0
            for span in re.finditer("1+", f"{cores:b}"[::-1]):
                yield Block(run, row, span.start(), len(span[0]))

    drawn = {node: list(blocks(node)) for node in nodes}
    return [
        Strip(
            load.cluster.nodes[node],
            max([len(layout), *(block.row + 1 for block in node_blocks)]),
            node_blocks,
        )
        for node, node_blocks in drawn.items()
    ]
