"""Where to look for a job's nodes: the most promising node, racks or domains come first."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import Floats, Ints
from scheduling.algorithms.placement.strategies.batch import Batch, JobSpan

RACKS_TRIED: Final = 3
DOMAINS_TRIED: Final = 2
# A region offers this many times what the job needs, since not all of it will be usable.
MARGIN: Final = 1.6


class Region(NamedTuple):
    nodes: Ints
    """Roomiest domain first, then roomiest rack, then roomiest node."""
    should_share: Ints | None
    """Each node's rack or domain. If the job spans several, a wider region may do better."""


def regions(batch: Batch, job: JobSpan, left: Ints, room: Ints) -> Iterator[Region]:
    """Ever wider shortlists for a job that no single node holds."""
    survey = _Survey(batch, job, left, room)
    inventory = batch.inventory
    racks = _best(survey.rack_promise, survey.rack_reach)[:RACKS_TRIED]
    if len(racks):
        yield Region(survey.nodes_in(racks), inventory.rack)
    domains = _best(survey.domain_promise, survey.domain_reach)[:DOMAINS_TRIED]
    if len(domains):
        yield Region(survey.nodes_in(survey.roomiest_racks(domains)), inventory.domain)
    domains = np.argsort(-survey.domain_reach, kind="stable")
    domains = domains[_enough(survey.domain_reach[domains])]
    yield Region(survey.nodes_in(survey.roomiest_racks(domains)), None)


class _Survey:
    """*Reach* is the fraction of the job that a place could hold. *Promise* estimates the
    network cost saved there, as pairs grow with the square of the part held together."""

    def __init__(self, batch: Batch, job: JobSpan, left: Ints, room: Ints) -> None:
        inventory, sizes = batch.inventory, batch.sizes[job.kinds]
        self.task_count = int(sizes.sum())
        self.nodes = np.flatnonzero(room.any(axis=0))
        self.rack = inventory.rack[self.nodes]
        self.slack = batch.capacity.slack[self.nodes]
        self.domain_of_rack = np.zeros(inventory.rack.max() + 1, dtype=np.int64)
        self.domain_of_rack[inventory.rack] = inventory.domain

        wanted = sizes @ batch.need[job.kinds]
        by_kind = room[:, self.nodes] / sizes[:, None]
        by_resource = left[wanted > 0][:, self.nodes] / wanted[wanted > 0, None]
        bulk = (batch.bulk[job.kinds] + 1e-3) * sizes
        self.reach = np.vstack([bulk @ by_kind / bulk.sum(), by_resource]).min(axis=0)
        bounds = np.vstack([by_kind, self.reach])
        self.rack_reach = _reach(bounds, self.rack, len(self.domain_of_rack))
        self.domain_reach = _reach(bounds, inventory.domain[self.nodes], inventory.domain.max() + 1)

        on_node, in_rack, _ = batch.distances.savings()
        held = _held(self.reach, self.rack)
        self.rack_promise = _sums(held**2, self.rack, len(self.rack_reach))
        held = _held(self.rack_reach, self.domain_of_rack)
        saved = in_rack * held**2 + on_node * self.rack_promise * held
        self.domain_promise = _sums(saved, self.domain_of_rack, len(self.domain_reach))

    def roomiest_racks(self, domains: Ints) -> Ints:
        chosen = []
        for domain in domains:
            racks = np.flatnonzero(self.domain_of_rack == domain)
            racks = racks[np.lexsort((-self.rack_promise[racks], -self.rack_reach[racks]))]
            chosen.append(racks[_enough(self.rack_reach[racks])])
        return np.concatenate(chosen)

    def nodes_in(self, racks: Ints) -> Ints:
        """In the racks' order. Of a rack's equal nodes, only as many as the job could fill."""
        turn = np.full(len(self.rack_reach), -1)
        turn[racks] = np.arange(len(racks))
        inside = np.flatnonzero(turn[self.rack] >= 0)
        rack, reach = turn[self.rack[inside]], self.reach[inside]
        order = np.lexsort((self.slack[inside], -reach, rack))
        rack, reach = rack[order], reach[order]
        is_new = (np.diff(rack, prepend=-1) != 0) | (np.diff(reach, prepend=-1) != 0)
        repeats = np.arange(len(order)) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
        is_needed = (repeats * reach < MARGIN) & (repeats < self.task_count)
        return self.nodes[inside[order][is_needed]]


def _sums(values: Floats, place: Ints, places: int) -> Floats:
    """Rounded, so that thirds add up to 1 and equal places tie."""
    return np.bincount(place, values, places).astype(float).round(9)


def _reach(bounds: Floats, place: Ints, places: int) -> Floats:
    return np.min([_sums(bound, place, places) for bound in bounds], axis=0)


def _held(reach: Floats, place: Ints) -> Floats:
    """The part of the job that each member holds if its place fills the roomiest first."""
    order = np.lexsort((-reach, place))
    before = np.cumsum(reach[order]) - reach[order]
    before -= before[np.searchsorted(place[order], place[order])]
    held = np.empty_like(reach)
    held[order] = np.clip(1 - before, 0, reach[order])
    return held


def _best(promise: Floats, reach: Floats) -> Ints:
    """The places that could hold the job: most promising first, then tightest."""
    able = np.flatnonzero(reach >= 1)
    return able[np.lexsort((reach[able], -promise[able]))]


def _enough(reach: Floats) -> slice:
    return slice(int(np.searchsorted(np.cumsum(reach), MARGIN)) + 1)
