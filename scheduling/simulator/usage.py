"""Usage in a replay: the live loop's charging, on arrays."""

from dataclasses import dataclass, replace

import numpy as np

from cluster.algorithms.inventory import Floats
from fairshare.algorithms.standing import Standing
from fairshare.algorithms.usage import accrued, decay


@dataclass(slots=True)
class Meter:
    """A run's rate of charge, and the interval that has yet to be charged."""

    position: int
    """The position in the tree of the association that pays."""
    rate: float
    since: float
    until: float | None = None


class UsageAccounts:
    """Each association's decayed usage in a replay, and the meters that add to it."""

    def __init__(self, standing: Standing, half_life_s: float, now: float) -> None:
        self.standing, self._half_life_s, self._charged_at = standing, half_life_s, now
        self._meters: list[Meter] = []

    @property
    def fairshare(self) -> Floats:
        """The fair-share factors by position in the tree, worked out only when someone asks."""
        return self.standing.ranking.fairshare

    def open(self, association: int, rate: float, now: float) -> Meter:
        """Start charging the association at this rate, until the returned meter's `until`."""
        self._meters.append(Meter(self.standing.tree.position[association], rate, now))
        return self._meters[-1]

    def charge(self, now: float) -> None:
        """Decay the usage, add what the meters have accrued, and drop those that have stopped."""
        usage = self.standing.own_usage * decay(now - self._charged_at, self._half_life_s)
        if meters := self._meters:
            rows = [
                (meter.rate, meter.since, now if meter.until is None else meter.until)
                for meter in meters
            ]
            rates, since, until = np.array(rows).T
            amounts = accrued(rates, since, until, now, self._half_life_s)
            usage += np.bincount([meter.position for meter in meters], amounts, len(usage))
        self._meters = [meter for meter in meters if meter.until is None]
        for meter in self._meters:
            meter.since = now
        self.standing, self._charged_at = replace(self.standing, own_usage=usage), now
