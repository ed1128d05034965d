"""Which of a node's cores each task gets."""

from collections.abc import Iterable
from itertools import count, islice


class Cores:
    """The cores in use, as one bit mask per node."""

    def __init__(self, busy: Iterable[int]) -> None:
        self.busy = list(busy)

    def hold(self, node: int, cores: Iterable[int]) -> None:
        for core in cores:
            self.busy[node] |= 1 << core

    def take(self, node: int, wanted: int) -> list[int]:
        """The lowest free ones. The planner has made sure that there are enough."""
        busy = self.busy[node]
        cores = list(islice((core for core in count() if not busy >> core & 1), wanted))
        self.hold(node, cores)
        return cores
