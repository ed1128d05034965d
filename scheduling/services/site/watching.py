"""What this machine's GPUs really do: each run's use, idle holdings and outsiders."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Final

import psutil
from django.db import transaction
from django.db.models import F

from cluster.discovery.nvml import GpuReading, read_gpus
from cluster.engines.local.engine import LocalEngine
from cluster.engines.local.process_tree import memory_mib
from cluster.models import NODES, EngineName, Gpu, MachinePolicy
from live.revisions import bump
from scheduling.models import IDLE_GPUS, Run, UsageSample

MONITOR_PERIOD_S: Final = 2
SAMPLE_EVERY: Final = timedelta(seconds=10)
IDLE_BELOW_PERCENT: Final = 2
MAX_SAMPLES: Final = 1000


class GpuMonitor:
    """A watch on this machine's GPUs, which remembers when each held one was last busy."""

    def __init__(
        self, engine: LocalEngine, read: Callable[[], dict[int, GpuReading]] = read_gpus
    ) -> None:
        self.engine, self.read = engine, read
        self._last_busy_at: dict[tuple[int, int], datetime] = {}
        self._sampled_at: datetime | None = None

    def step(self, now: datetime) -> None:
        """Read the GPUs and note outside processes. When a sample is due, store each run's use."""
        gpus = Gpu.objects.filter(node__engine=EngineName.LOCAL)
        readings = self.read() if gpus else {}
        runs = Run.objects.filter(ended_at=None, engine=EngineName.LOCAL)
        processes = {run: self.engine.processes(run.pk) for run in runs}
        job_pids = {
            process.pid for run_processes in processes.values() for process in run_processes
        }
        for gpu in gpus:
            if gpu.index in readings:
                _note_outsider(gpu, readings[gpu.index].memory_mib.keys() - job_pids)

        shares_by_run = {run: _shares_held(run) for run in processes}
        self._last_busy_at = {
            (run.pk, index): now
            if run.suspended_at or not _is_idle(readings.get(index))
            else self._last_busy_at.get((run.pk, index), now)
            for run, shares in shares_by_run.items()
            for index in shares
        }
        since_sample = now - (self._sampled_at or now)
        if self._sampled_at is None or abs(since_sample) >= SAMPLE_EVERY:
            self._sampled_at = now
            for run, shares in shares_by_run.items():
                _store_sample(
                    run,
                    processes[run],
                    [readings[index] for index in shares if index in readings],
                    now,
                )
                self._flag_idle(run, shares, now, min(since_sample, 2 * SAMPLE_EVERY))

    @transaction.atomic
    def _flag_idle(
        self, run: Run, shares: Mapping[int, float], now: datetime, since_sample: timedelta
    ) -> None:
        """Store which of the run's GPUs have been idle too long, and add up the time wasted."""
        idle_s = {
            index: (now - self._last_busy_at[run.pk, index]).total_seconds() for index in shares
        }
        idle_after_s = max(1, MachinePolicy.current().idle_after_s)
        flagged = sorted(index for index in shares if idle_s[index] >= idle_after_s)
        # An idle stretch counts from its beginning, once it has become long enough.
        wasted_s = sum(
            shares[index]
            * (since_sample.total_seconds() if index in run.idle_gpus else idle_s[index])
            for index in flagged
        )
        stored = Run.objects.filter(pk=run.pk)
        stored.update(idle_gpu_s=F("idle_gpu_s") + max(0, wasted_s))
        if flagged != run.idle_gpus:
            stored.update(idle_gpus=flagged)
            bump(IDLE_GPUS)


def _shares_held(run: Run) -> dict[int, float]:
    """Return the fraction of each GPU that the run holds, by GPU index."""
    shares: dict[int, float] = {}
    for indexes, gpu_milli in run.allocations.values_list("gpus", "gpu_milli"):
        for index in indexes:
            shares[index] = shares.get(index, 0) + gpu_milli / 1000
    return shares


def _is_idle(reading: GpuReading | None) -> bool:
    return bool(reading and reading.percent is not None and reading.percent < IDLE_BELOW_PERCENT)


def _note_outsider(gpu: Gpu, pids: set[int]) -> None:
    """Store which process from outside Sharewood uses the GPU, if any."""
    outsider = ""
    for pid in sorted(pids)[:1]:
        # From inside a container, the host's processes have no names.
        outsider = f"process {pid}"
        with contextlib.suppress(psutil.Error):
            outsider += f" of {psutil.Process(pid).username()}"
    if outsider != gpu.outsider:
        with transaction.atomic():
            Gpu.objects.filter(pk=gpu.pk).update(outsider=outsider)
            bump(NODES)


def _store_sample(
    run: Run, processes: list[psutil.Process], readings: list[GpuReading], now: datetime
) -> None:
    """Store a sample of the run's use, and thin out its samples once there are too many."""
    percents = [reading.percent for reading in readings if reading.percent is not None]
    gpu_memory_mib = [
        reading.memory_mib.get(process.pid, 0) for reading in readings for process in processes
    ]
    UsageSample.objects.create(
        run=run,
        at=now,
        memory_mib=memory_mib(processes),
        gpu_percent=sum(percents) / len(percents) if percents else None,
        gpu_memory_mib=sum(gpu_memory_mib) if readings else None,
    )
    if run.samples.count() > MAX_SAMPLES:
        # Halving them evenly over the whole run keeps a week's chart as clear as an hour's.
        interval = 2 * (now - run.started_at) / MAX_SAMPLES
        rows = run.samples.values_list("at", "id")
        sample_by_interval = {
            (sampled_at - run.started_at) // interval: sample_id for sampled_at, sample_id in rows
        }
        run.samples.exclude(id__in=sample_by_interval.values()).delete()
