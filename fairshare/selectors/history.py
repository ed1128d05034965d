from datetime import datetime, timedelta
from typing import Final, NamedTuple

import numpy as np

from cluster.algorithms.inventory import Ints
from fairshare.algorithms.standing import Standing, values_for
from fairshare.models import ShareSample
from live.arrays import from_blob

MOVEMENT_WINDOW: Final = timedelta(hours=1)


class Moment(NamedTuple):
    at: datetime
    place: int
    promised: float
    received: float


def movement(standing: Standing, now: datetime) -> Ints:
    """Places gained in the last hour, or since the first sample if that is later."""
    samples = ShareSample.objects.all()
    sample = samples.filter(at__lte=now - MOVEMENT_WINDOW).last() or samples.first()
    place = standing.ranking.place
    if sample is None:
        return np.zeros_like(place)
    arrays = from_blob(sample.arrays)
    then = values_for(standing.tree.keys, arrays["keys"], arrays["place"])
    return np.where(then > 0, then - place, 0)


def history_of(key: int) -> list[Moment]:
    moments = []
    for sample in ShareSample.objects.iterator(chunk_size=4):
        arrays = from_blob(sample.arrays)
        for at in np.flatnonzero(arrays["keys"] == key):
            figures = (arrays[name][at].item() for name in Moment._fields[1:])
            moments.append(Moment(sample.at, *figures))
    return moments
