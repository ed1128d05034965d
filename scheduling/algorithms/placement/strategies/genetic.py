"""Genetic search over whole layouts.

DEAP's selection and variation functions draw from the global random generator, which other
threads share. So the operators here use a private one, and DEAP supplies the parts that draw
nothing: fitness, the toolbox, survival, the hall of fame and the logbook.
"""

import hashlib
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import ClassVar, Final

import numpy as np
from deap import base, tools

from scheduling.algorithms.jobs.tasks import task_count
from scheduling.algorithms.placement.strategies.base import (
    ConstrainedShape,
    PlacementResult,
    Strategy,
    Tuning,
)
from scheduling.algorithms.placement.strategies.batch import Batch, Layout
from scheduling.algorithms.placement.strategies.bestfit import BestFit, best_fit, by_traffic
from scheduling.algorithms.placement.strategies.exchange import improve
from scheduling.algorithms.placement.strategies.insertion import THOROUGH, insert_jobs
from scheduling.algorithms.placement.strategies.variation import Variation
from scheduling.algorithms.resources.capacity import Capacity

POPULATION: Final = 20
TOURNAMENT: Final = 3
CROSSOVER_RATE: Final = 0.3
# The search ends after this many generations without gain. Where jobs compete for room, good
# layouts are harder to come by, and it waits one more for each job.
PATIENCE: Final = 3


class Cost(base.Fitness):
    """A DEAP fitness in which lower is better."""

    weights = (-1.0,)


class Individual:
    """A layout with its cost, as a member of the population."""

    def __init__(self, layout: Layout, cost: float) -> None:
        self.layout = layout
        self.fitness = Cost((cost,))


class Genetic(Strategy):
    """The strategy that runs a genetic search, and leaves the smallest batches to best fit."""

    best_for = (
        "A genetic search from first-fit and random starts, which owes nothing to best fit's "
        "first guess. Slower; useful as a second opinion."
    )
    searches = True
    min_tasks: ClassVar[int] = 3

    def place(self, capacity: Capacity, jobs: Sequence[ConstrainedShape]) -> PlacementResult | None:
        if sum(task_count(constrained.shape) for constrained in jobs) < self.min_tasks:
            return BestFit(self.tuning).place(capacity, jobs)
        batch = Batch(capacity, jobs, self.tuning.distances)
        if not batch.could_fit:
            return None
        search = Evolution(batch, self.tuning, random.Random(_seed(jobs, self.tuning.seed)))
        best = search.run(self.head_start(batch))
        if best is None:
            return None
        return PlacementResult(batch.placements(best), tuple(search.logbook.select("best")))

    def head_start(self, batch: Batch) -> Iterator[Layout | None]:
        """Yield the layouts that seed the population before the first-fit ones."""
        yield from ()


class Mixed(Genetic):
    """The genetic strategy, seeded with best fit's layouts."""

    best_for = (
        "The genetic search, started from best fit and so never worse. Choose it when large "
        "distributed jobs compete for a busy network."
    )
    min_tasks = 4

    def head_start(self, batch: Batch) -> Iterator[Layout | None]:
        yield best_fit(batch)
        yield improve(batch, insert_jobs(batch, batch.unplaced(), by_traffic(batch), THOROUGH))


class Evolution:
    """One run of the genetic search over a batch."""

    def __init__(self, batch: Batch, tuning: Tuning, rng: random.Random) -> None:
        self.batch, self.tuning, self.rng = batch, tuning, rng
        self.evaluations = 0
        self.variation = Variation(batch, rng)
        self.toolbox = base.Toolbox()
        self.toolbox.register("mate", self.variation.crossover)
        self.toolbox.register("mutate", self.variation.mutate)
        self.toolbox.register("select", self._tournament)
        self.toolbox.register("survive", tools.selBest, k=POPULATION)
        self.best = tools.HallOfFame(
            1, similar=lambda first, second: first.fitness == second.fitness
        )
        self.logbook = tools.Logbook()

    def run(self, head_start: Iterator[Layout | None]) -> Layout | None:
        """Evolve until the budget is spent or gains stop, and return the best layout, if any."""
        layouts = self._within_budget(head_start)
        layouts += self._within_budget(islice(self.variation.starts(), POPULATION - len(layouts)))
        # Being unlucky or out of time is no reason to refuse a batch that best fit can place.
        if not layouts and (fallback := best_fit(self.batch)) is not None:
            layouts = [fallback]
        if not layouts:
            return None
        population = self._next_generation([], layouts)
        while not self._is_finished():
            children = self._within_budget(self._child(population) for _ in range(POPULATION))
            population = self._next_generation(population, children)
        return self.best[0].layout

    def _child(self, population: list[Individual]) -> Layout | None:
        parent = self.toolbox.select(population)
        if self.rng.random() < CROSSOVER_RATE:
            return self.toolbox.mate(parent.layout, self.toolbox.select(population).layout)
        return self.toolbox.mutate(parent.layout)

    def _tournament(self, population: list[Individual]) -> Individual:
        return tools.selBest(self.rng.choices(population, k=TOURNAMENT), 1)[0]

    def _next_generation(
        self, parents: list[Individual], layouts: list[Layout]
    ) -> list[Individual]:
        costs = self.batch.costs(np.array(layouts)).round(9).tolist() if layouts else []
        children = [Individual(layout, cost) for layout, cost in zip(layouts, costs, strict=True)]
        self.best.update(parents + children)
        self.logbook.record(best=self.best[0].fitness.values[0], evaluations=self.evaluations)
        # One survivor per cost keeps the population varied; a child replaces its equal.
        distinct = {member.fitness.values: member for member in parents + children}
        return self.toolbox.survive(list(distinct.values()))

    def _within_budget(self, attempts: Iterator[Layout | None]) -> list[Layout]:
        valid = []
        while not self._is_budget_spent():
            try:
                layout = next(attempts)
            except StopIteration:
                break
            self.evaluations += 1
            if layout is not None:
                valid.append(layout)
        return valid

    def _is_budget_spent(self) -> bool:
        return self.evaluations > 0 and (
            self.evaluations >= self.tuning.evaluations or self.tuning.out_of_time()
        )

    def _is_finished(self) -> bool:
        history = self.logbook.select("best")
        one_node_each = len(self.batch.jobs) / self.batch.task_count
        patience = PATIENCE + (0 if self.batch.is_roomy else len(self.batch.jobs))
        return (
            self._is_budget_spent()
            or history[-1] <= one_node_each + 1e-9
            or history.count(history[-1]) > patience
        )


def _seed(jobs: Sequence[ConstrainedShape], seed: int) -> bytes:
    """Return a seed that gives the same tasks the same search, in every process."""
    return hashlib.sha256(
        repr(([constrained.shape for constrained in jobs], seed)).encode()
    ).digest()
