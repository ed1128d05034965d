"""BOINC's hr_info.txt and perf_info.txt, and its status report."""

import math
from collections.abc import Iterator, Mapping
from typing import Final

from cluster.algorithms.census import Credit, Speeds
from cluster.algorithms.host_classes import CPU_CLASSES, CPU_TYPES, UNCOMMITTED, ClassType
from cluster.algorithms.slots import Quotas
from cluster.formats.text import Source

HR_INFO: Final = "hr_info.txt"
PERF_INFO: Final = "perf_info.txt"
# Far above any real figure, and low enough that sums and quotas stay finite.
LARGEST: Final = 1e100


def write_hr_info(credit: Credit) -> str:
    return "".join(
        f"{'-' * 9} {kind} {'-' * 10}\n"
        + "".join(f"{number} {credit[kind].get(number, 0):f}\n" for number in range(CPU_CLASSES))
        for kind in CPU_TYPES
    )


def read_hr_info(source: Source) -> Credit:
    lines, credit = _nonblank_lines(source), {}
    for kind in CPU_TYPES:
        next(lines)
        by_class = {}
        for number in range(CPU_CLASSES):
            line, words = next(lines)
            if len(words) != 2 or words[0] != str(number):
                raise source.error(line, f"expected {kind} class {number} and its credit")
            by_class[number] = _parse_figure(source, line, words[1])
        credit[kind] = {number: figure for number, figure in by_class.items() if figure}
    return credit


def write_perf_info(speeds: Speeds) -> str:
    return f"{speeds.mean:f} {speeds.deviation:f}\n"


def read_perf_info(source: Source) -> Speeds:
    line, words = next(_nonblank_lines(source))
    if len(words) != 2:
        raise source.error(line, "expected a mean speed and a deviation")
    return Speeds(*(_parse_figure(source, line, word) for word in words))


def status_report(
    quotas: Mapping[str, Quotas], credit: Credit, used: Mapping[tuple[str, int], int]
) -> str:
    """Return BOINC's report of each class's credit, quota and slots in use."""
    lines = []
    for kind, quota in quotas.items():
        lines.append(f"HR type {kind}: weight {quota.weight:f} nslots {quota.slots}\n")
        credits = credit.get(ClassType(kind), {})
        lines += [
            f"  class {number}: rac {credits.get(number, 0):f} max_slots {quota.of(number)} "
            f"cur_slots {used.get((kind, number), 0)}\n"
            for number in sorted({UNCOMMITTED, *filter(credits.get, credits)})
        ]
    return "".join(lines)


def _nonblank_lines(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and words of each line that is not blank. Reading past the end raises."""
    line = 0
    for line, text in enumerate(source.lines(), start=1):
        if words := text.split():
            yield line, words
    raise source.error(line, "the file ends too soon")


def _parse_figure(source: Source, line: int, word: str) -> float:
    try:
        figure = float(word)
    except ValueError:
        figure = math.nan
    if not 0 <= figure <= LARGEST:
        raise source.error(line, f"{word[:40]!r} is not a number from 0 to {LARGEST:g}")
    return figure
