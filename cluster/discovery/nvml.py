"""NVIDIA's GPUs, as their driver reports them."""

import contextlib
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import pynvml

from cluster.algorithms.inventory import GpuSpec

ARCHITECTURES: Final = {
    **{2: "Kepler", 3: "Maxwell", 4: "Pascal", 5: "Volta", 6: "Turing"},
    **{7: "Ampere", 8: "Ada", 9: "Hopper", 10: "Blackwell"},
}


class DiscoveredGpus(NamedTuple):
    gpus: tuple[GpuSpec, ...] = ()
    architecture: str = ""
    driver: str = ""
    problems: tuple[str, ...] = ()


class GpuReading(NamedTuple):
    """One GPU's utilization and memory use at a moment."""

    percent: int | None
    memory_mib: dict[int, int]
    """The memory of each process that computes on it, by process id."""


def find_gpus() -> DiscoveredGpus:
    """List this machine's GPUs. The driver's errors are returned as problems, not raised."""
    gpus, architectures, problems = [], set(), []
    try:
        with _nvml_session():
            driver = pynvml.nvmlSystemGetDriverVersion()
            for index in range(pynvml.nvmlDeviceGetCount()):
                try:
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    gpus.append(_gpu_spec(index, handle))
                except pynvml.NVMLError as error:
                    problems.append(f"GPU {index} is left out: {error}.")
                    continue
                with contextlib.suppress(pynvml.NVMLError):
                    architectures.add(
                        ARCHITECTURES.get(pynvml.nvmlDeviceGetArchitecture(handle), "")
                    )
    except pynvml.NVMLError as error:
        return DiscoveredGpus(
            problems=(f"No NVIDIA driver answers ({error}), so this is a CPU node.",)
        )
    architecture = architectures.pop() if len(architectures) == 1 else ""
    return DiscoveredGpus(tuple(gpus), architecture, driver, tuple(problems))


def read_gpus() -> dict[int, GpuReading]:
    """Return each GPU's current use, by index. One that does not answer is left out."""
    readings = {}
    with contextlib.suppress(pynvml.NVMLError), _nvml_session():
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                readings[index] = _read_gpu(pynvml.nvmlDeviceGetHandleByIndex(index))
    return readings


def _gpu_spec(index: int, handle: Any) -> GpuSpec:
    memory_mib = None
    # A GPU that shares the machine's memory has no figure of its own.
    with contextlib.suppress(pynvml.NVMLError_NotSupported):
        memory_mib = pynvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
    model = pynvml.nvmlDeviceGetName(handle).removeprefix("NVIDIA ")
    return GpuSpec(index, model, memory_mib, pynvml.nvmlDeviceGetUUID(handle))


def _read_gpu(handle: Any) -> GpuReading:
    percent = None
    with contextlib.suppress(pynvml.NVMLError_NotSupported):
        percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    return GpuReading(
        percent, {process.pid: (process.usedGpuMemory or 0) // 2**20 for process in processes}
    )


@contextlib.contextmanager
def _nvml_session() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()
