"""Reads of the stored samples of past standings."""

from datetime import datetime, timedelta
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import Ints
from fairshare.algorithms.standing import Standing, values_for
from fairshare.models import ShareSample
from live.arrays import from_blob

MOVEMENT_WINDOW: Final = timedelta(hours=1)


class StandingSample(NamedTuple):
    """One association's standing in one sample."""

    at: datetime
    place: int
    promised: float
    received: float


def movement(standing: Standing, now: datetime) -> Ints:
    """Return each entry's places gained in the last hour, or since the first sample if later."""
    samples = ShareSample.objects.all()
    sample = samples.filter(at__lte=now - MOVEMENT_WINDOW).last() or samples.first()
    place = standing.ranking.place
    if sample is None:
        return np.zeros_like(place)
    arrays = from_blob(sample.arrays)
    earlier_place = values_for(standing.tree.keys, arrays["keys"], arrays["place"])
    return np.where(earlier_place > 0, earlier_place - place, 0)


def history_of(key: int) -> list[StandingSample]:
    """Return the association's standing in each sample that has it, oldest first."""
    moments = []
    for sample in ShareSample.objects.iterator(chunk_size=4):
        arrays = from_blob(sample.arrays)
        for position in np.flatnonzero(arrays["keys"] == key):
            figures = (arrays[name][position].item() for name in StandingSample._fields[1:])
            moments.append(StandingSample(sample.at, *figures))
    return moments
