"""Searches that run beside the loop, so that no other job waits for one."""

import logging
from concurrent.futures import Executor, Future
from datetime import datetime
from typing import NamedTuple

from cluster.algorithms.inventory import Inventory
from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.placement.search import is_searched, with_cores, with_search
from scheduling.algorithms.snapshot import Plan, Snapshot, Start
from scheduling.selectors.load import current_load
from scheduling.selectors.snapshot import take_snapshot
from scheduling.selectors.what_if import with_deadline
from scheduling.services.cycle.commit import commit_starts

log = logging.getLogger(__name__)


class _Search(NamedTuple):
    snapshot: Snapshot
    held: list[Start]
    """Where best fit put the jobs. That room stays theirs until the search ends."""
    result: Future[Plan]


class Searches:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._under_way: list[_Search] = []

    @property
    def held(self) -> list[Start]:
        return [start for search in self._under_way for start in search.held]

    def begin(self, snapshot: Snapshot, plan: Plan) -> None:
        if held := list(filter(is_searched, plan.starts)):
            result = self._executor.submit(with_search, with_deadline(snapshot), plan)
            self._under_way.append(_Search(snapshot, held, result))

    def drop_unless_on(self, inventory: Inventory) -> None:
        """If the nodes have changed, a search's jobs are planned again."""
        self._under_way = [s for s in self._under_way if s.snapshot.capacity.inventory is inventory]

    def commit_finished(self, now: datetime) -> bool:
        if not (self._under_way and self._under_way[0].result.done()):
            return False
        search, load = self._under_way.pop(0), current_load()
        self.drop_unless_on(load.cluster.inventory)
        if search.snapshot.capacity.inventory is load.cluster.inventory:
            commit_starts(
                with_cores(self._best_that_fits(search, now), load.cluster.inventory, load.busy),
                search.snapshot,
                now,
            )
        return True

    def _best_that_fits(self, search: _Search, now: datetime) -> list[Start]:
        if error := search.result.exception():
            log.error("A search failed; its jobs start where best fit put them", exc_info=error)
            return search.held
        found = list(filter(is_searched, search.result.result().starts))
        # Other jobs have started meanwhile, perhaps just where the search wanted to go.
        state = ClusterState(take_snapshot(now))
        for start in self.held + found:
            if not state.retake(start):
                return search.held
        return found
