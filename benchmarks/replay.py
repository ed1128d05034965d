"""The simulator on the two public logs, and on ten times the jobs at the same load."""

import argparse
from pathlib import Path

from cluster.formats.text import Source
from lab.formats.traces import read_trace
from lab.replays.results import compare
from scheduling.simulator.site import Site
from scheduling.simulator.workload import Workload
from sharewood.cli.common import tune_interpreter
from tests.support import node


def replayed(title: str, site: Site, workload: Workload) -> float:
    (result,) = compare(site, workload, [{}])
    asked = sum(job.shape[0].gpus * job.duration_s for job in workload.jobs) / 3600
    print(
        f"{title}: {result['jobs_finished']:,} of {len(workload.jobs):,} jobs, "
        f"{result['gpu_hours']:,.1f} of {asked:,.1f} GPU-hours, {result['seconds']:.1f} CPU s"
    )
    return result["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="the folder of the Helios and NASA logs")
    folder = parser.parse_args().traces
    tune_interpreter()
    helios, nasa = (read_trace(Source.open(next(folder.glob(own)))) for own in ("helios*", "NASA*"))
    replayed("Helios", Site.of([node(f"n{n}", gpus=8, cpus=48) for n in range(22)]), helios)
    site, nasa = Site.of([node(f"n{n}", gpus=1, cpus=1) for n in range(128)]), nasa.faster(2)
    once_s = replayed("NASA, twice as fast", site, nasa)
    span_s = nasa.jobs[-1].submit_s
    copies = [
        job._replace(submit_s=job.submit_s + n * span_s) for n in range(10) for job in nasa.jobs
    ]
    print(f"Ratio: {replayed('Ten times over', site, Workload(copies)) / once_s:.1f}")


if __name__ == "__main__":
    main()
