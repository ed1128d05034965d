"""Which jobs the admins' pin rules apply to."""

from fnmatch import fnmatchcase

from cluster.selectors import current_cluster
from fairshare.algorithms.tree import Tree
from scheduling.algorithms.jobs.lifecycle import LIVE
from scheduling.algorithms.jobs.tasks import Shape
from scheduling.algorithms.preemption.pins import Pin, special_node, with_fit_checked
from scheduling.models import Job, PinRule
from scheduling.selectors.load import shapes_by_id
from scheduling.selectors.rules import idle_cluster


class PinRules:
    """The pin rules, read once. The first that matches a job gives its pin."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.cluster = current_cluster()
        self.idle = idle_cluster()
        self.rules = list(PinRule.objects.all())
        self._pins: dict[tuple[int, int], Pin] = {}

    def of_job(self, job: Job) -> Pin | None:
        if job.parent_or_self.kind == Job.Kind.VERIFIED or job.slurm_id:
            return None
        owner = (job.user_id, job.association_id)
        return self._first_match(job.name, *owner, job.partition_id, job.shape.groups)

    def of_live_jobs(self) -> dict[int, Pin]:
        """Return the pin of each live job that has one, by job id."""
        if not self.rules:
            return {}
        # Replicas need nodes of their own, so they are never pinned.
        jobs = Job.objects.filter(state__in=LIVE, kind=Job.Kind.PLAIN, slurm_id="")
        rows = jobs.exclude(parent__kind=Job.Kind.VERIFIED).values_list(
            "id", "name", "user_id", "association_id", "partition_id", "shape_id"
        )
        shapes = shapes_by_id(row[-1] for row in rows)
        return {
            job: pin
            for job, name, user, association, partition, shape in rows
            if (pin := self._first_match(name, user, association, partition, shapes[shape]))
        }

    def _first_match(
        self, name: str, user: int, association: int, partition: int, shape: Shape
    ) -> Pin | None:
        for rule in self.rules:
            if (
                rule.user_id in (None, user)
                and fnmatchcase(name, rule.name_pattern or "*")
                and (rule.account_id is None or self._is_below(association, rule.account_id))
                and any(map((pin := self._pin_in_partition(rule, partition)).covers, shape))
            ):
                return with_fit_checked(
                    self.idle, shape, pin, self.cluster.partitions[partition].name
                )
        return None

    def _is_below(self, association: int, account: int) -> bool:
        return association in self.tree.entries and account in self.tree.ancestors(association)

    def _pin_in_partition(self, rule: PinRule, partition: int) -> Pin:
        if (rule.pk, partition) not in self._pins:
            partition_name = self.cluster.partitions[partition].name
            node = special_node(self.cluster.inventory, rule.label, partition_name)
            is_required = rule.mode == PinRule.Mode.REQUIRED
            pin = Pin(rule.name, rule.role_names, rule.label, is_required, node)
            self._pins[rule.pk, partition] = pin
        return self._pins[rule.pk, partition]

    def warnings_for(self, job: Job) -> list[str]:
        """Return a warning if the job is pinned to a label that no node which is up has."""
        pin = self.of_job(job) if job.is_live else None
        if not pin or pin.node is not None or pin.misfit:
            return []
        outcome = "it waits for one" if pin.is_required else "it is placed like any other job"
        return [f"{pin.no_node_text}, so {outcome}."]
