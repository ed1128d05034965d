"""One cycle's dealings with typed jobs: the window, and the classes that each may try."""

from collections.abc import Hashable, Sequence

from cluster.algorithms.host_classes import UNCOMMITTED
from cluster.algorithms.slots import SlotWindow
from scheduling.algorithms import wording
from scheduling.algorithms.host_classes.classes import ClassConstraint, HostClasses, Siblings
from scheduling.algorithms.jobs.tasks import Shape, TaskPlacement
from scheduling.algorithms.jobs.waiting import Reason, WaitingJob
from scheduling.algorithms.snapshot import Snapshot

ALONE = Siblings()


class ClassGate:
    def __init__(self, snapshot: Snapshot, classes: HostClasses) -> None:
        self.snapshot, self.classes = snapshot, classes
        self.window = SlotWindow(classes.quotas)
        self._siblings = dict(snapshot.siblings)
        self._committed: dict[int, int] = {}
        self._class_constraints: dict[Hashable, list[ClassConstraint]] = {}
        self._refusals: dict[tuple[str, int], Reason] = {}

    def why_refused(self, job: WaitingJob) -> Reason | None:
        key = job.class_type, self._class_of(job)
        if key not in self._refusals and not self.window.has_room(*key):
            self._refusals[key] = self._full_window(*key)
        return self._refusals.get(key)

    def take_window_slot(self, job: WaitingJob) -> None:
        """A job that starts leaves the window at once, so only the others take a slot."""
        self.window.accept(job.class_type, self._class_of(job))

    def constraints_to_try(self, job: WaitingJob, shape: Shape) -> list[ClassConstraint]:
        standing = job.class_type, self._class_of(job), self._siblings.get(job.parent, ALONE)
        if (key := (shape, job.partition, standing)) not in self._class_constraints:
            partition = self.snapshot.partitions[job.partition].name
            constraints = self.classes.class_constraints(shape, partition, *standing)
            self._class_constraints[key] = constraints
        return self._class_constraints[key]

    def bind_siblings(self, job: WaitingJob, placements: Sequence[TaskPlacement]) -> None:
        """A replica's start or reservation binds its siblings."""
        if job.parent in self._siblings:
            nodes = self._siblings[job.parent].nodes | {placement.node for placement in placements}
            self._siblings[job.parent] = Siblings(1, nodes)
            self._committed[job.parent] = self.classes.class_of(job.class_type, placements)

    def describe(self, constraint: ClassConstraint) -> str:
        where = f"nodes with a {constraint.type} class that can hold it"
        if len(constraint.classes) == 1:
            where = self.classes.name(constraint.type, constraint.classes[0])
        apart = ", away from its other replicas" if constraint.avoid else ""
        return f" It keeps to {where}{apart}."

    def _class_of(self, job: WaitingJob) -> int:
        return job.class_number or self._committed.get(job.parent, UNCOMMITTED)

    def _full_window(self, class_type: str, number: int) -> Reason:
        if not (quota := self.classes.quotas[class_type].of(number)):
            return Reason(
                "window", f"Type {class_type} has no weight, so its jobs are not considered."
            )
        whom = (
            self.classes.name(class_type, number)
            if number
            else f"{class_type} jobs that have no class yet"
        )
        slots = wording.counted(quota, "slot")
        return Reason("window", f"The window has {slots} for {whom}, taken by jobs ahead of it.")
