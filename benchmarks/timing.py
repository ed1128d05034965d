"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def cpu_seconds(run: Callable[[], T], repeats: int = 3) -> tuple[float, T]:
    """The least of a few runs, and the result."""
    times = []
    for _ in range(repeats):
        began = time.thread_time()
        result = run()
        times.append(time.thread_time() - began)
    return min(times), result


def openb_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("openb", type=Path, help="the folder of the openb CSV files")
    return parser.parse_args().openb
