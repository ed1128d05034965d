"""What is running in a replay, and what that leaves free."""

from cluster.algorithms.inventory import MILLI_PER_CORE, Inventory
from scheduling.algorithms.jobs.running import RunningJob
from scheduling.algorithms.jobs.tasks import Totals, tasks_of
from scheduling.algorithms.resources.capacity import Capacity


class RunningSet:
    def __init__(self, inventory: Inventory) -> None:
        self.capacity = Capacity(inventory)
        self.runs: dict[int, RunningJob] = {}
        """By job, in the order in which they started."""
        self.busy = [0] * len(inventory)
        self._cores: list[dict[int, int]] = [{} for _ in self.busy]

    @property
    def free(self) -> Totals:
        free = self.capacity
        return Totals(
            int(free.cpu_milli.sum()) // MILLI_PER_CORE,
            int(free.memory_mib.sum()),
            int(free.gpu_milli.sum()),
        )

    def add(self, run: RunningJob) -> None:
        self.runs[run.job] = run
        self.capacity.take_all(tasks_of(run.shape), run.placements)
        for placement, cores in zip(run.placements, run.cores, strict=True):
            self._cores[placement.node][run.job] = (
                self._cores[placement.node].get(run.job, 0) | cores
            )
        self._count_cores(run)

    def remove(self, job: int) -> None:
        run = self.runs.pop(job)
        self.capacity.release_all(tasks_of(run.shape), run.placements)
        for placement in run.placements:
            self._cores[placement.node].pop(job, None)
        self._count_cores(run)

    def _count_cores(self, run: RunningJob) -> None:
        """Jobs may share cores, so those are counted rather than added up."""
        nodes, capacity = list({placement.node for placement in run.placements}), self.capacity
        for node in nodes:
            self.busy[node] = 0
            for cores in self._cores[node].values():
                self.busy[node] |= cores
        cpu_milli = capacity.cpu_milli.copy()
        cpu_milli[nodes] = (
            capacity.inventory.cpus[nodes] - [self.busy[node].bit_count() for node in nodes]
        ) * MILLI_PER_CORE
        capacity.slack += cpu_milli - capacity.cpu_milli
        capacity.cpu_milli = cpu_milli
