"""The operators by which the genetic search makes layouts. Each gives a valid one, or None."""

import random
from collections.abc import Iterator
from typing import Final

import numpy as np

from cluster.algorithms.inventory import Ints
from scheduling.algorithms.placement.strategies.batch import UNPLACED, Batch, Layout
from scheduling.algorithms.placement.strategies.exchange import improve
from scheduling.algorithms.placement.strategies.insertion import insert_jobs, insert_tasks

MAX_JOBS_MOVED: Final = 3
MAX_NODES_EMPTIED: Final = 3
JOB_MUTATION_RATE: Final = 0.8
REPAIR_STEPS: Final = 30


class Variation:
    """The starting layouts, crossover and mutation for one batch."""

    def __init__(self, batch: Batch, rng: random.Random) -> None:
        self.batch, self.rng = batch, rng
        self.usable = np.flatnonzero(batch.limit.any(axis=0))
        self.job_of_task = batch.job_of_kind[batch.kind_of_task]

    def starts(self) -> Iterator[Layout | None]:
        """Yield first-fit layouts: along the racks in their own order, then in random orders."""
        inventory = self.batch.inventory
        rack_rank = np.arange(inventory.rack.max() + 1)
        domain_rank = np.arange(inventory.domain.max() + 1)
        jobs = list(range(len(self.batch.jobs)))
        while True:
            rack, domain = inventory.rack[self.usable], inventory.domain[self.usable]
            nodes = self.usable[np.lexsort((rack_rank[rack], domain_rank[domain]))]
            job_rank = np.argsort(jobs)[self.job_of_task]
            tasks = np.lexsort((-self.batch.bulk[self.batch.kind_of_task], job_rank))
            yield self._repaired(insert_tasks(self.batch, self.batch.unplaced(), tasks, nodes))
            rack_rank, domain_rank = self._shuffled(rack_rank), self._shuffled(domain_rank)
            self.rng.shuffle(jobs)

    def crossover(self, layout: Layout, donor: Layout) -> Layout | None:
        """Copy some of the donor's jobs, and re-place the jobs that they displace."""
        if len(self.batch.jobs) == 1:
            return self._copy_nodes(layout, donor)
        copied = self._sample_jobs(len(self.batch.jobs) // 2)
        child = np.where(self.batch.tasks_of(copied), donor, layout)
        crowded = self.batch.left_by(child).min(axis=0) < 0
        displaced = set(self.job_of_task[crowded[child]].tolist()) - set(copied)
        return self._reinserted(child, sorted(displaced))

    def mutate(self, layout: Layout) -> Layout | None:
        """Re-place a few whole jobs, or empty a few nodes."""
        if self.rng.random() < JOB_MUTATION_RATE:
            return self._reinserted(layout, self._sample_jobs(MAX_JOBS_MOVED))
        emptied = np.isin(layout, self._sample_nodes(layout))
        tasks = self._shuffled(np.flatnonzero(emptied))
        child = np.where(emptied, UNPLACED, layout)
        return self._repaired(insert_tasks(self.batch, child, tasks, self._shuffled(self.usable)))

    def _copy_nodes(self, layout: Layout, donor: Layout) -> Layout | None:
        nodes = self._sample_nodes(donor)
        child = np.where(np.isin(layout, nodes), UNPLACED, layout)
        return self._repaired(np.where(np.isin(donor, nodes), donor, child))

    def _reinserted(self, layout: Layout, jobs: list[int]) -> Layout | None:
        self.rng.shuffle(jobs)
        # Now and then a job gives up some closeness to leave no gaps, which helps the next.
        waste_price = self.rng.choice([0, 0, *self.batch.distances])
        child = insert_jobs(self.batch, layout, jobs, waste_price=waste_price)
        # With room to spare, whole jobs land as well as they can and exchanges seldom add to it.
        if self.batch.is_roomy and self.batch.is_valid(child):
            return child
        return self._repaired(child)

    def _repaired(self, layout: Layout) -> Layout | None:
        return improve(self.batch, layout, REPAIR_STEPS)

    def _sample_jobs(self, most: int) -> list[int]:
        jobs = len(self.batch.jobs)
        return self.rng.sample(range(jobs), min(jobs, self.rng.randint(min(2, most), most)))

    def _sample_nodes(self, layout: Layout) -> list[int]:
        used = np.unique(layout).tolist()
        return self.rng.sample(used, min(len(used), self.rng.randint(1, MAX_NODES_EMPTIED)))

    def _shuffled(self, values: Ints) -> Ints:
        return np.random.default_rng(self.rng.getrandbits(64)).permutation(values)
