"""The placement strategies, by the names that admins and scripts use."""

from typing import Final

from scheduling.algorithms.placement.strategies.base import Strategy
from scheduling.algorithms.placement.strategies.bestfit import BestFit
from scheduling.algorithms.placement.strategies.defrag import Defrag
from scheduling.algorithms.placement.strategies.even import Even
from scheduling.algorithms.placement.strategies.genetic import Genetic, Mixed

STRATEGIES: Final[dict[str, type[Strategy]]] = {
    "bestfit": BestFit,
    "ga": Genetic,
    "mixed": Mixed,
    "even": Even,
    "defrag": Defrag,
}


def strategy_named(name: str) -> type[Strategy]:
    """Return the strategy's class, or raise a LookupError that lists the valid names."""
    if name not in STRATEGIES:
        raise LookupError(
            f"Unknown strategy {name!r}. The strategies are: {', '.join(STRATEGIES)}."
        )
    return STRATEGIES[name]
