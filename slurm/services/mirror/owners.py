"""The rows that a job of Slurm's points to, made on first sight if the site lacks them."""

from functools import cache

from cluster.models import EngineName, Partition
from cluster.services.partitions import partition_in_use
from fairshare.models import ROOT_ID, TREE, Association, Qos
from fairshare.services.tree import new_keys
from live.revisions import bump
from people.services import ids_for_names
from scheduling.algorithms.jobs.tasks import Shape
from scheduling.models import JobShape


class Owners:
    """Cached look-ups of the rows that jobs point to, for use within one transaction."""

    def __init__(self, names: set[str]) -> None:
        self.users = ids_for_names(names)
        self.qos = dict(Qos.objects.values_list("name", "id"))
        self.partition, self.shape = cache(self._partition), cache(self._shape)
        self.association = cache(self._association)

    def _association(self, user: str, account: str, partition: str) -> int:
        """Return the id of a job's association.

        One that Slurm has deleted is kept as a removed one, so that history has its names.
        """
        accounts = Association.objects.filter(user=None, name__iexact=account or "root")
        parent = accounts.order_by("is_removed").first() or _create_removed_association(
            ROOT_ID, account
        )
        candidates = parent.children.filter(user=self.users[user], partition__in=["", partition])
        association = candidates.order_by("is_removed", "-partition").first()
        return (association or _create_removed_association(parent.pk, user, self.users[user])).pk

    def _partition(self, name: str) -> Partition:
        return partition_in_use(name or "none", EngineName.SLURM)

    def _shape(self, shape: Shape) -> int:
        return JobShape.of(shape).stored().pk


def _create_removed_association(parent: int, name: str, user: int | None = None) -> Association:
    bump(TREE)
    return Association.objects.create(
        id=next(new_keys()), parent_id=parent, name=name, user_id=user, is_removed=True
    )
