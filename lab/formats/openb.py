"""Alibaba's openb trace: a CSV with one pod per row."""

from statistics import median_low
from typing import Final, NamedTuple

from cluster.algorithms.inventory import (
    MAX_CPUS,
    MAX_GPUS,
    MAX_MEMORY_MIB,
    MILLI_PER_CORE,
    WHOLE_GPU,
)
from cluster.formats.table import Row, read_table
from cluster.formats.text import Source
from scheduling.algorithms.jobs.tasks import MAX_SECONDS, TaskGroup

# For a trace with no times at all, where there is no median to take.
DEFAULT_DURATION_S: Final = 3600

_REQUIRED: Final = ("name", "cpu_milli", "memory_mib", "num_gpu")
_OPTIONAL: Final = ("gpu_milli", "gpu_spec", "scheduled_time", "deletion_time", "creation_time")
_UNUSED: Final = ("qos", "pod_phase")


class Pod(NamedTuple):
    line: int
    name: str
    task: TaskGroup
    duration_s: int


def in_whole_cores(task: TaskGroup) -> TaskGroup:
    """Round a task's CPU up to whole cores: a pod may ask for part of one, and a job may not."""
    return task._replace(cpu_milli=max(1, task.cpus) * MILLI_PER_CORE)


def read_pods(source: Source) -> list[Pod]:
    """Return the trace's pods. One that was never scheduled takes the median duration."""
    rows = pod_rows(source)
    durations = [duration_of(row) for row in rows]
    median_s = median_low([known for known in durations if known] or [DEFAULT_DURATION_S])
    if untimed := durations.count(None):
        source.warn(f"pods with no start or end time ({untimed:,}) are taken to run {median_s} s.")
    return [
        Pod(row.line, row.name("name", required=True), task_of(row), duration_s or median_s)
        for row, duration_s in zip(rows, durations, strict=True)
    ]


def pod_rows(source: Source, overlong: list[int] | None = None) -> list[Row]:
    columns = dict.fromkeys(_REQUIRED + _OPTIONAL + _UNUSED, ())
    return read_table(source, columns, [[name] for name in _REQUIRED], overlong)


def task_of(row: Row) -> TaskGroup:
    gpus = row.whole("num_gpu", most=MAX_GPUS)
    gpu_milli = row.whole("gpu_milli", least=min(gpus, 1), most=WHOLE_GPU, default=WHOLE_GPU)
    if gpus > 1 and gpu_milli < WHOLE_GPU:
        raise row.error(f"asks for parts of {gpus} GPUs; a task can share only one")
    return TaskGroup(
        cpu_milli=row.whole("cpu_milli", most=MAX_CPUS * MILLI_PER_CORE),
        memory_mib=row.whole("memory_mib", most=MAX_MEMORY_MIB),
        gpus=gpus,
        gpu_milli=gpu_milli if gpus else WHOLE_GPU,
        gpu_models=tuple(sorted(set(row.names("gpu_spec")))) if gpus else (),
    )


def duration_of(row: Row) -> int | None:
    """Return the seconds for which a pod ran, or None if it lacks a start or an end."""
    if not (row.text("scheduled_time") and row.text("deletion_time")):
        return None
    start, end = (row.number(name, most=2**40) for name in ("scheduled_time", "deletion_time"))
    if not 0 <= end - start <= MAX_SECONDS // 2:
        raise row.error(f"runs from {start} to {end}, which is backwards or over five years")
    return max(1, round(end - start))
