"""One cycle's dealings with typed jobs: the window, and the classes that each may try."""

from collections.abc import Hashable, Sequence

from cluster.algorithms.host_classes import UNCOMMITTED
from cluster.algorithms.slots import Window
from scheduling.algorithms import wording
from scheduling.algorithms.host_classes.classes import Fence, HostClasses, Siblings
from scheduling.algorithms.jobs.tasks import Shape, Slot
from scheduling.algorithms.snapshot import Reason, Snapshot, WaitingJob

ALONE = Siblings()


class ClassGate:
    def __init__(self, snapshot: Snapshot, classes: HostClasses) -> None:
        self.snapshot, self.classes = snapshot, classes
        self.window = Window(classes.quotas)
        self._siblings = dict(snapshot.siblings)
        self._committed: dict[int, int] = {}
        self._fences: dict[Hashable, list[Fence]] = {}
        self._refusals: dict[tuple[str, int], Reason] = {}

    def why_refused(self, job: WaitingJob) -> Reason | None:
        key = job.class_type, self._class_of(job)
        if key not in self._refusals and not self.window.has_room(*key):
            self._refusals[key] = self._full_window(*key)
        return self._refusals.get(key)

    def keep_waiting(self, job: WaitingJob) -> None:
        """A job that starts leaves the window at once, so only the others take a slot."""
        self.window.accept(job.class_type, self._class_of(job))

    def fences(self, job: WaitingJob, shape: Shape) -> list[Fence]:
        own = job.class_type, self._class_of(job), self._siblings.get(job.family, ALONE)
        if (key := (shape, job.partition, own)) not in self._fences:
            partition = self.snapshot.partitions[job.partition].name
            self._fences[key] = self.classes.fences(shape, partition, *own)
        return self._fences[key]

    def placed(self, job: WaitingJob, slots: Sequence[Slot]) -> None:
        """A replica's start or reservation binds its siblings."""
        if job.family in self._siblings:
            nodes = self._siblings[job.family].nodes | {slot.node for slot in slots}
            self._siblings[job.family] = Siblings(1, nodes)
            self._committed[job.family] = self.classes.of_slots(job.class_type, slots)

    def about(self, fence: Fence) -> str:
        where = f"nodes with a {fence.type} class that can hold it"
        if len(fence.classes) == 1:
            where = self.classes.name(fence.type, fence.classes[0])
        return f" It keeps to {where}{', away from its other replicas' * bool(fence.avoid)}."

    def _class_of(self, job: WaitingJob) -> int:
        return job.class_number or self._committed.get(job.family, UNCOMMITTED)

    def _full_window(self, kind: str, number: int) -> Reason:
        if not (quota := self.classes.quotas[kind].of(number)):
            return Reason("window", f"Type {kind} has no weight, so its jobs are not considered.")
        whom = self.classes.name(kind, number) if number else f"{kind} jobs that have no class yet"
        slots = wording.counted(quota, "slot")
        return Reason("window", f"The window has {slots} for {whom}, taken by jobs ahead of it.")
