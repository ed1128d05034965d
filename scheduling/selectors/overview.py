"""The figures on the Overview page."""

from typing import NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU, Mask
from fairshare.algorithms.explanation import path_to, what_holds_back
from fairshare.selectors.standing import current_standing, shown_places
from people.models import User
from scheduling.selectors.load import Load


class GpuUse(NamedTuple):
    name: str
    used: float
    free: float
    down: float

    @property
    def total(self) -> int:
        return round(self.used + self.free + self.down)


class OwnStanding(NamedTuple):
    id: int
    account: str
    place: int
    users: int
    text: str


def gpu_use(load: Load, name: str, bays: Mask) -> GpuUse:
    """What is running on a drained node still counts as used."""
    left = (load.capacity.gpu_milli * bays).sum(axis=1) / WHOLE_GPU
    is_up = load.cluster.inventory.is_up
    return GpuUse(name, bays.sum() - left.sum(), left[is_up].sum(), left[~is_up].sum())


def use_by_model(load: Load) -> list[GpuUse]:
    inventory = load.cluster.inventory
    models = sorted(inventory.models)
    return [gpu_use(load, model or "unnamed", inventory.gpus_of([model])) for model in models]


def use_by_partition(load: Load) -> list[GpuUse]:
    inventory = load.cluster.inventory
    return [
        gpu_use(load, part.name, inventory.has_gpu & inventory.in_partition(part.name)[:, None])
        for part in load.cluster.partitions.values()
    ]


def standing_of(user: User) -> list[OwnStanding]:
    standing = current_standing()
    tree, ranking = standing.tree, standing.ranking
    return [
        OwnStanding(
            key,
            tree.account_of(key),
            int(shown_places(standing)[tree.position[key]]),
            ranking.users,
            what_holds_back(path_to(standing, key)),
        )
        for key in tree.users.get(user.username, [])
    ]
