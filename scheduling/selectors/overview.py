"""The figures on the Overview page."""

from typing import NamedTuple

from cluster.algorithms.inventory import WHOLE_GPU, Mask
from fairshare.algorithms.explanation import path_to, what_holds_back
from fairshare.selectors.standing import current_standing, shown_places
from people.models import User
from scheduling.selectors.load import Load


class GpuUse(NamedTuple):
    """How many GPUs of a model or a partition are used, free and down."""

    name: str
    used: float
    free: float
    down: float

    @property
    def total(self) -> int:
        return round(self.used + self.free + self.down)


class AssociationRank(NamedTuple):
    """The rank of one of a user's associations, and what holds it back."""

    id: int
    account: str
    place: int
    users: int
    text: str


def gpu_use(load: Load, name: str, bays: Mask) -> GpuUse:
    """Count the use of the GPUs in these bays. What runs on a drained node still counts as used."""
    unused = (load.capacity.gpu_milli * bays).sum(axis=1) / WHOLE_GPU
    is_up = load.cluster.inventory.is_up
    return GpuUse(name, bays.sum() - unused.sum(), unused[is_up].sum(), unused[~is_up].sum())


def use_by_model(load: Load) -> list[GpuUse]:
    inventory = load.cluster.inventory
    models = sorted(inventory.models)
    return [gpu_use(load, model or "unnamed", inventory.gpus_of([model])) for model in models]


def use_by_partition(load: Load) -> list[GpuUse]:
    inventory = load.cluster.inventory
    return [
        gpu_use(
            load,
            partition.name,
            inventory.has_gpu & inventory.in_partition(partition.name)[:, None],
        )
        for partition in load.cluster.partitions.values()
    ]


def standing_of(user: User) -> list[AssociationRank]:
    """Return the rank of each of the user's associations."""
    standing = current_standing()
    tree, ranking = standing.tree, standing.ranking
    return [
        AssociationRank(
            id=association,
            account=tree.account_of(association),
            place=int(shown_places(standing)[tree.position[association]]),
            users=ranking.users,
            text=what_holds_back(path_to(standing, association)),
        )
        for association in tree.users.get(user.username, [])
    ]
