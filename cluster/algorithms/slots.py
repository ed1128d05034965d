"""The window of jobs that the planner may consider, shared out so that no class fills it."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from cluster.algorithms.census import Credit
from cluster.algorithms.host_classes import CPU_CLASSES, CPU_TYPES, UNCOMMITTED, ClassType


class Quotas(NamedTuple):
    """One class type's slots in the window, and their division among its classes."""

    weight: float
    slots: int
    by_class: Mapping[int, int]

    def of(self, number: int) -> int:
        """Return a class's slots. A class with no credit has one."""
        return self.by_class.get(number, 1)


def allocate(size: int, weights: Mapping[ClassType, float], credit: Credit) -> dict[str, Quotas]:
    """Divide the window among types by weight, and each type's slots among its classes.

    Half of a type's slots go to uncommitted work, and the rest by credit.
    """
    total_weight, quotas = sum(weights.values()), {}
    for kind, weight in weights.items():
        slots = math.floor(size * weight / total_weight) if weight else 0
        credits = dict(sorted(credit.get(kind, {}).items()))
        committed, total = slots - slots // 2, sum(credits.values())
        by_class = {
            n: max(1, math.floor(committed * credits[n] / total)) for n in credits if credits[n]
        }
        by_class[UNCOMMITTED] = max(slots // 2, int(weight > 0))
        quotas[kind.value] = Quotas(weight, slots, by_class)
    return quotas


class SlotWindow:
    """The slots that each class has taken. There is no release: each cycle counts afresh."""

    def __init__(self, quotas: Mapping[str, Quotas]) -> None:
        self.quotas = quotas
        self.used: Counter[tuple[str, int]] = Counter()

    def has_room(self, kind: str, number: int) -> bool:
        if kind not in self.quotas or number < 0 or (number >= CPU_CLASSES and kind in CPU_TYPES):
            raise ValueError(f"There is no class {number} of type {kind}.")
        return self.used[kind, number] < self.quotas[kind].of(number)

    def accept(self, kind: str, number: int) -> bool:
        """Take a slot for the class if it has room, and return whether it did."""
        if is_admitted := self.has_room(kind, number):
            self.used[kind, number] += 1
        return is_admitted
