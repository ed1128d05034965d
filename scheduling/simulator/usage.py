"""Usage in a replay: the live loop's charging, on arrays."""

from dataclasses import dataclass, replace

import numpy as np

from cluster.algorithms.inventory import Floats
from fairshare.algorithms.standing import Standing
from fairshare.algorithms.usage import accrued, decay


@dataclass(slots=True)
class Meter:
    position: int
    """Of the association, in the tree."""
    rate: float
    since: float
    until: float | None = None


class UsageAccounts:
    def __init__(self, standing: Standing, half_life_s: float, now: float) -> None:
        self.standing, self._half_life_s, self._charged_at = standing, half_life_s, now
        self._meters: list[Meter] = []

    @property
    def fairshare(self) -> Floats:
        """By position in the tree. Ranks are worked out only when someone asks."""
        return self.standing.ranking.fairshare

    def open(self, association: int, rate: float, now: float) -> Meter:
        self._meters.append(Meter(self.standing.tree.position[association], rate, now))
        return self._meters[-1]

    def charge(self, now: float) -> None:
        usage = self.standing.own_usage * decay(now - self._charged_at, self._half_life_s)
        if meters := self._meters:
            rows = [
                (own.rate, own.since, now if own.until is None else own.until) for own in meters
            ]
            rates, since, until = np.array(rows).T
            amounts = accrued(rates, since, until, now, self._half_life_s)
            usage += np.bincount([own.position for own in meters], amounts, len(usage))
        self._meters = [own for own in meters if own.until is None]
        for own in self._meters:
            own.since = now
        self.standing, self._charged_at = replace(self.standing, own_usage=usage), now
