"""Shortlists of nodes for a job, with the most promising nodes, racks or domains first."""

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
    """A shortlist of nodes on which to try a job."""

    nodes: Ints
    """Roomiest domain first, then roomiest rack, then roomiest node."""
    should_share: Ints | None
    """Each node's rack or domain. If the job spans several, a wider region may do better."""


def regions(batch: Batch, job: JobSpan, left: Ints, room: Ints) -> Iterator[Region]:
    """Yield ever wider shortlists for a job that no single node holds."""
    survey = _Survey(batch, job, left, room)
    inventory = batch.inventory
    racks = _ranked_places(survey.rack_promise, survey.rack_reach)[:RACKS_TRIED]
    if len(racks):
        yield Region(survey.nodes_in(racks), inventory.rack)
    domains = _ranked_places(survey.domain_promise, survey.domain_reach)[:DOMAINS_TRIED]
    if len(domains):
        yield Region(survey.nodes_in(survey.roomiest_racks(domains)), inventory.domain)
    domains = np.argsort(-survey.domain_reach, kind="stable")
    domains = domains[_sufficient_prefix(survey.domain_reach[domains])]
    yield Region(survey.nodes_in(survey.roomiest_racks(domains)), None)


class _Survey:
    """The reach and promise of the nodes, racks and domains for one job.

    *Reach* is the fraction of the job that a place could hold. *Promise* estimates the network cost
    saved there, as pairs grow with the square of the part held together.
    """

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
        held = _fraction_held(self.reach, self.rack)
        self.rack_promise = _sums(held**2, self.rack, len(self.rack_reach))
        held = _fraction_held(self.rack_reach, self.domain_of_rack)
        saved = in_rack * held**2 + on_node * self.rack_promise * held
        self.domain_promise = _sums(saved, self.domain_of_rack, len(self.domain_reach))

    def roomiest_racks(self, domains: Ints) -> Ints:
        """Return each domain's roomiest racks, until they hold the job with a margin."""
        chosen = []
        for domain in domains:
            racks = np.flatnonzero(self.domain_of_rack == domain)
            racks = racks[np.lexsort((-self.rack_promise[racks], -self.rack_reach[racks]))]
            chosen.append(racks[_sufficient_prefix(self.rack_reach[racks])])
        return np.concatenate(chosen)

    def nodes_in(self, racks: Ints) -> Ints:
        """Return the racks' nodes, in the racks' order.

        Of a rack's equal nodes, only as many are listed as the job could fill.
        """
        rack_rank = np.full(len(self.rack_reach), -1)
        rack_rank[racks] = np.arange(len(racks))
        inside = np.flatnonzero(rack_rank[self.rack] >= 0)
        rack, reach = rack_rank[self.rack[inside]], self.reach[inside]
        order = np.lexsort((self.slack[inside], -reach, rack))
        rack, reach = rack[order], reach[order]
        is_new = (np.diff(rack, prepend=-1) != 0) | (np.diff(reach, prepend=-1) != 0)
        repeats = np.arange(len(order)) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
        is_needed = (repeats * reach < MARGIN) & (repeats < self.task_count)
        return self.nodes[inside[order][is_needed]]


def _sums(values: Floats, place: Ints, places: int) -> Floats:
    """Sum the values by place, rounded so that thirds add up to 1 and equal places tie."""
    return np.bincount(place, values, places).astype(float).round(9)


def _reach(bounds: Floats, place: Ints, places: int) -> Floats:
    return np.min([_sums(bound, place, places) for bound in bounds], axis=0)


def _fraction_held(reach: Floats, place: Ints) -> Floats:
    """Return the part of the job that each member holds if its place fills the roomiest first."""
    order = np.lexsort((-reach, place))
    before = np.cumsum(reach[order]) - reach[order]
    before -= before[np.searchsorted(place[order], place[order])]
    held = np.empty_like(reach)
    held[order] = np.clip(1 - before, 0, reach[order])
    return held


def _ranked_places(promise: Floats, reach: Floats) -> Ints:
    """Return the places that could hold the job: most promising first, then tightest."""
    candidates = np.flatnonzero(reach >= 1)
    return candidates[np.lexsort((reach[candidates], -promise[candidates]))]


def _sufficient_prefix(reach: Floats) -> slice:
    return slice(int(np.searchsorted(np.cumsum(reach), MARGIN)) + 1)
