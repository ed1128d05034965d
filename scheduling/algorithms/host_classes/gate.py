"""Which jobs that need a host class are considered in a cycle, and in which classes."""

from collections.abc import Hashable, Sequence

from cluster.algorithms.host_classes import UNCOMMITTED
from cluster.algorithms.slots import SlotWindow
from scheduling.algorithms import wording
from scheduling.algorithms.host_classes.classes import ClassConstraint, HostClasses, Siblings
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement
from scheduling.algorithms.jobs.waiting import Reason, WaitingJob
from scheduling.algorithms.snapshot import Snapshot

NO_SIBLINGS = Siblings()


class HostClassGate:
    """One cycle's state for jobs that need a host class.

    The window has a quota of slots for each class. A job that has to wait takes one, and once they
    are all taken, later jobs of that class are not considered.
    """

    def __init__(self, snapshot: Snapshot, classes: HostClasses) -> None:
        self.snapshot, self.classes = snapshot, classes
        self.quota_use = SlotWindow(classes.quotas)
        self._siblings = dict(snapshot.siblings)
        self._class_by_parent: dict[int, int] = {}
        self._class_constraints: dict[Hashable, list[ClassConstraint]] = {}
        self._refusals: dict[tuple[str, int], Reason] = {}

    def why_refused(self, job: WaitingJob) -> Reason | None:
        """Return why the window has no slot for the job, or None if it has one."""
        type_and_class = job.class_type, self._committed_class(job)
        if type_and_class not in self._refusals and not self.quota_use.has_room(*type_and_class):
            self._refusals[type_and_class] = self._window_full_reason(*type_and_class)
        return self._refusals.get(type_and_class)

    def count_towards_quota(self, job: WaitingJob) -> None:
        """Take a slot for a job that waits. One that starts leaves the window at once."""
        self.quota_use.accept(job.class_type, self._committed_class(job))

    def constraints_to_try(self, job: WaitingJob, shape: Shape) -> list[ClassConstraint]:
        """Return the class constraints under which to try to place the job."""
        class_state = (
            job.class_type,
            self._committed_class(job),
            self._siblings.get(job.parent, NO_SIBLINGS),
        )
        if (cache_key := (shape, job.partition, class_state)) not in self._class_constraints:
            partition = self.snapshot.partitions[job.partition].name
            constraints = self.classes.class_constraints(shape, partition, *class_state)
            self._class_constraints[cache_key] = constraints
        return self._class_constraints[cache_key]

    def bind_siblings(self, job: WaitingJob, placements: Sequence[TaskPlacement]) -> None:
        """Commit a started or reserved replica's siblings to its class, and bar its nodes."""
        if job.parent in self._siblings:
            nodes = self._siblings[job.parent].nodes | {placement.node for placement in placements}
            self._siblings[job.parent] = Siblings(1, nodes)
            self._class_by_parent[job.parent] = self.classes.class_of(job.class_type, placements)

    def describe(self, constraint: ClassConstraint) -> str:
        """Return a sentence on the constraint, to append to a job's reason for waiting."""
        where = f"nodes with a {constraint.type} class that can hold it"
        if len(constraint.classes) == 1:
            where = self.classes.name(constraint.type, constraint.classes[0])
        apart = ", away from its other replicas" if constraint.avoid else ""
        return f" It keeps to {where}{apart}."

    def _committed_class(self, job: WaitingJob) -> int:
        """Return the class that the job is committed to, perhaps in this cycle, or UNCOMMITTED."""
        return job.class_number or self._class_by_parent.get(job.parent, UNCOMMITTED)

    def _window_full_reason(self, class_type: str, class_number: int) -> Reason:
        if not (quota := self.classes.quotas[class_type].of(class_number)):
            return Reason(
                "window", f"Type {class_type} has no weight, so its jobs are not considered."
            )
        whom = (
            self.classes.name(class_type, class_number)
            if class_number
            else f"{class_type} jobs that have no class yet"
        )
        slots = wording.counted(quota, "slot")
        return Reason("window", f"The window has {slots} for {whom}, taken by jobs ahead of it.")
