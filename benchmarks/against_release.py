"""The planner's and the simulator's benchmarks here and in an earlier release, taking turns."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.releases.source import COMMITS, unpack

# Its last replay, of ten times the jobs, takes minutes and is left out.
REPLAY = """
import benchmarks.replay as replay
usual = replay.replayed
replay.replayed = lambda title, *rest: exit() if title.startswith("Ten") else usual(title, *rest)
replay.main()
"""
FIGURE = re.compile(
    r"^(planner|Helios|NASA|[0-9,]+ waiting)(?:.*? in|.*hours,)? ([0-9.]+) (?:CPU )?s", re.MULTILINE
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", choices=COMMITS)
    parser.add_argument("openb", type=Path, help="the folder of the openb CSV files")
    parser.add_argument("traces", type=Path, help="the folder of the Helios and NASA logs")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    commands = [
        ["-m", "benchmarks.planner", given.openb.absolute()],
        ["-m", "benchmarks.backfill", given.openb.absolute()],
        ["-c", REPLAY, given.traces.absolute()],
    ]
    seconds: dict[str, tuple[list[float], list[float]]] = {}
    with tempfile.TemporaryDirectory() as old:
        assert unpack(given.release, old), "the repository's history lacks that release"
        for command in commands * given.rounds:
            for side, folder in enumerate([old, Path(__file__).parents[1]]):
                output = subprocess.check_output([sys.executable, *command], cwd=folder, text=True)
                for name, figure in FIGURE.findall(output):
                    seconds.setdefault(name, ([], []))[side].append(float(figure))
    for name, (then, now) in seconds.items():
        print(f"{name}: {min(now)} s against {min(then)} s, or {min(now) / min(then):.2f} times")


if __name__ == "__main__":
    main()
