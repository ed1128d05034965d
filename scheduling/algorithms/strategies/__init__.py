"""The placement strategies, by the names that admins and scripts use."""

from typing import Final

from scheduling.algorithms.strategies.base import Strategy
from scheduling.algorithms.strategies.bestfit import BestFit
from scheduling.algorithms.strategies.genetic import Genetic, Mixed

STRATEGIES: Final[dict[str, type[Strategy]]] = {
    "bestfit": BestFit,
    "ga": Genetic,
    "mixed": Mixed,
}
