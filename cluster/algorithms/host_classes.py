"""Classes of machines that round alike, after BOINC's homogeneous redundancy."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Final

from cluster.algorithms.inventory import NodeSpec


class ClassType(StrEnum):
    """A way to divide nodes into classes: by CPU or by GPU, finely or coarsely."""

    FINE = "fine"
    COARSE = "coarse"
    GPU_FINE = "gpu-fine"
    GPU_COARSE = "gpu-coarse"


CPU_TYPES: Final = (ClassType.FINE, ClassType.COARSE)
CPU_CLASSES: Final = 896
UNCOMMITTED: Final = 0

# Each table is matched by substring, and its first match wins.
Table = Sequence[tuple[str, int]]

OTHER_OS, LINUX, WINDOWS, DARWIN = 128, 256, 384, 512
OTHER_CPU, X86, MACINTOSH, ARM = 1, 2, 4, 22
_SYSTEMS: Final[Table] = (
    *(("Linux", LINUX), ("Windows", WINDOWS), ("Darwin", DARWIN)),
    *(("FreeBSD", 640), ("Android", 768)),
)
_VENDORS: Final[Table] = (("Intel", X86), ("AMD", X86), ("Macintosh", MACINTOSH), ("ARM", ARM))
_BY_NUMBER: Final = {
    **{"6/6": 12, "6/9": 18, "6/10": 11, "5/1": 13, "5/2": 13, "6/1": 13},
    **{"15/1": 16, "15/2": 16, "6/7": 15, "6/8": 15, "6/3": 14, "6/5": 14},
}
# A family's name, the variants that have a number of their own, and the number of the rest.
_FAMILIES: Final[dict[str, Sequence[tuple[str, Table, int]]]] = {
    "intel": (
        ("Xeon", (), 11),
        ("Celeron", ((" M ", 18), (" D ", 17), ("III", 15)), 12),
        ("Core", (), 21),
        ("Pentium", (("III", 15), ("II", 14), (" 4 ", 16), (" D ", 17), (" M ", 18)), 13),
        ("x86", [(re.sub("(.*)/", r"Family \1 Model ", k), n) for k, n in _BY_NUMBER.items()], 2),
        ("", (), 2),
    ),
    "amd": (
        *(("Duron", (), 6), ("Opteron", (), 8), ("Sempron", (), 7), ("Turion", (), 20)),
        ("Athlon", (("XP", 10), ("MP", 19), ("64", 9)), 5),
        ("", (), 3),
    ),
}
_CPU_NAMES: Final = (
    *("", "another CPU", "other Intel", "other AMD", "Macintosh", "Athlon", "Duron", "Sempron"),
    *("Opteron", "Athlon 64", "Athlon XP", "Xeon", "Celeron", "Pentium", "Pentium II"),
    *("Pentium III", "Pentium 4", "Pentium D", "Pentium M", "Athlon MP", "Turion", "Core", "ARM"),
)


@lru_cache(maxsize=4096)
def cpu_classes(os: str, vendor: str, model: str) -> dict[ClassType, int]:
    """Return BOINC's class number by type, omitting types under which the host is unknown."""
    system = _first_match(os, _SYSTEMS, OTHER_OS)
    coarse = _first_match(vendor, _VENDORS, ARM if "ARM" in model else OTHER_CPU)
    fine, classes = _fine_cpu_number(vendor, model), {}
    if system != OTHER_OS and fine != OTHER_CPU:
        classes[ClassType.FINE] = system + fine
    if system in (LINUX, WINDOWS) or (system == DARWIN and coarse in (X86, MACINTOSH)):
        classes[ClassType.COARSE] = system + coarse
    return classes


def cpu_traits(kind: ClassType, number: int) -> str:
    """Describe a CPU class in words, such as `Linux / Xeon`."""
    cpu, systems = number % OTHER_OS, {code: name for name, code in _SYSTEMS}
    name = _CPU_NAMES[cpu] if 0 < cpu < len(_CPU_NAMES) else f"CPU {cpu}"
    if kind is ClassType.COARSE and cpu == X86:
        name = "Intel or AMD"
    return f"{systems.get(number - cpu, f'OS {number - cpu}')} / {name}"


def gpu_traits(node: NodeSpec) -> dict[ClassType, str]:
    """Describe the node's GPU classes. A missing fact, or a mix of models, leaves it unknown."""
    models = {gpu.model for gpu in node.gpus}
    if len(models) != 1:
        return {}
    facts = node.facts
    traits = {
        ClassType.GPU_FINE: (models.pop(), facts.driver, facts.cpu_arch),
        ClassType.GPU_COARSE: (facts.gpu_arch, facts.driver.partition(".")[0], facts.cpu_arch),
    }
    return {kind: " / ".join(parts) for kind, parts in traits.items() if all(parts)}


def _fine_cpu_number(vendor: str, model: str) -> int:
    for maker, families in _FAMILIES.items():
        for family, variants, default in families if maker in vendor.lower() else ():
            if family.lower() in model.lower():
                return _first_match(model, variants, default)
    return _first_match(vendor, _VENDORS, OTHER_CPU)


def _first_match(text: str, table: Table, otherwise: int) -> int:
    return next((number for part, number in table if part.lower() in text.lower()), otherwise)
