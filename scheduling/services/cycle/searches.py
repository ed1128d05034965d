"""Searches for better placements. They run beside the loop, so that no other job waits for one."""

import logging
from concurrent.futures import Executor, Future
from datetime import datetime
from typing import NamedTuple

from scheduling.algorithms.cluster_state import ClusterState
from scheduling.algorithms.placement.search import awaits_search, with_cores, with_search
from scheduling.algorithms.plan import Plan, Start
from scheduling.algorithms.snapshot import Snapshot
from scheduling.selectors.snapshot import take_snapshot
from scheduling.selectors.what_if import search_deadline
from scheduling.services.cycle.commit import commit_plan

log = logging.getLogger(__name__)


class _Search(NamedTuple):
    snapshot: Snapshot
    provisional_starts: list[Start]
    """Where best fit put the jobs. That room stays theirs until the search ends."""
    result: Future[Plan]


class Searches:
    """The searches that are under way, oldest first."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._under_way: list[_Search] = []

    @property
    def provisional_starts(self) -> list[Start]:
        return [start for search in self._under_way for start in search.provisional_starts]

    def begin(self, snapshot: Snapshot, plan: Plan) -> None:
        """Begin a search for those of the plan's starts whose strategy calls for one."""
        if starts := list(filter(awaits_search, plan.starts)):
            out_of_time = search_deadline(snapshot.policy)
            result = self._executor.submit(with_search, snapshot, plan, out_of_time)
            self._under_way.append(_Search(snapshot, starts, result))

    def drop_outdated(self, latest: Snapshot) -> None:
        """Forget the searches on other nodes or another policy. Their jobs are planned again."""
        self._under_way = [
            search
            for search in self._under_way
            if search.snapshot.site_revision == latest.site_revision
        ]

    def commit_finished(self, now: datetime) -> bool:
        """Start the jobs of the oldest search, if it has finished. Say whether it had."""
        if not (self._under_way and self._under_way[0].result.done()):
            return False
        search, latest = self._under_way.pop(0), take_snapshot(now)
        if search.snapshot.site_revision == latest.site_revision:
            commit_plan(self._best_that_fits(search, latest), (), search.snapshot, now)
        return True

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _best_that_fits(self, search: _Search, latest: Snapshot) -> list[Start]:
        """Return the starts as the search placed them, or else as best fit did, or else none.

        Other jobs have started meanwhile, perhaps just where the search wanted to go. Slurm may
        even have put one of its own on the room that was kept.
        """
        choices = [search.provisional_starts]
        if error := search.result.exception():
            log.error("A search failed; its jobs start where best fit put them", exc_info=error)
        else:
            choices.insert(0, list(filter(awaits_search, search.result.result().starts)))
        for starts in choices:
            state = ClusterState(latest)
            busy_cores = list(state.busy_cores)
            if all(map(state.reoccupy, self.provisional_starts + starts)):
                return with_cores(starts, state.inventory, busy_cores)
        return []
