"""Slurm, by default and tuned, against Sharewood on the same four nodes. It needs root.

The nodes are those of tests/slurm/slurm-lab. Sharewood's are simulated, except that its first
instruction is a real one on this machine.
"""

import re
import tempfile
import time
from pathlib import Path

from benchmarks.one_machine import median_s
from benchmarks.served import first_instruction_s, running
from tests.slurm.lab import running_lab
from tests.support import eventually

WAITING, ASSOCIATIONS, SUBMISSIONS = 50_000, 10_000, 300
NODES = "name,cpus,memory_mib,gpus,gpu_model,rack\n" + "".join(
    f"node{n},8,16000,4,{'a100' if n < 3 else 'h100'},rack{(n + 1) // 2}\n" for n in range(1, 5)
)
SHARES = "Cluster - lab\n" + "".join(
    f"Parent - root\nAccount - a{account}\nParent - a{account}\n"
    + "".join(f"User - u{account}x{user}:DefaultAccount=a{account}\n" for user in range(99))
    for account in range(ASSOCIATIONS // 100)
)
SETTINGS = {
    "Slurm": "MaxJobCount=100000\nSchedulerParameters=sched_interval=60",
    "Slurm, tuned": "MaxJobCount=100000",
}
MEASURES = (
    "Submissions a second, one at a time",
    "The same, in one batch by HTTP",
    "Submission to first instruction (s)",
    "A cycle with estimates (s)",
    "Estimates",
    "The first page of the queue (s)",
    "Listing the associations (s)",
)


def of_slurm(conf: str, folder: Path) -> list[float]:
    with running_lab(19000, conf) as lab:
        delay_s = first_instruction_s(
            lambda script: lab("sbatch", "-o", "/dev/null", input=script.encode())
        )
        sizes = [(f"--gres=gpu:{1 + n % 4}", f"--time={60 + 10 * (n % 7)}") for n in range(28)]
        began = time.perf_counter()
        for number in range(SUBMISSIONS):
            lab("sbatch", *sizes[number % 28], "--wrap", "sleep 3600")
        rate = SUBMISSIONS / (time.perf_counter() - began)
        rest = "".join(f"{' '.join(sizes[n % 28])}\n" for n in range(WAITING - SUBMISSIONS))
        lab("xargs", "-P3", "-L1", "sbatch", "-Q", "--wrap", "sleep 3600", input=rest.encode())

        lab("sdiag", "--reset")
        cycles = None
        while not (cycles and int(cycles[1]) >= 2):
            time.sleep(5)
            cycles = re.search(
                r"Total cycles: (\d+)\s.*?Mean cycle: (\d+)",
                lab("sdiag").partition("Backfilling")[2],
                re.DOTALL,
            )
        estimates = sum(at != "N/A" for at in lab("squeue", "-ht", "PD", "-o", "%S").split())
        page_s = median_s(lambda: lab("squeue"), 5)
        lab("scancel", "--me", "--state=PD")
        eventually(lambda: not lab("squeue", "-ht", "PD"), 600)
        lab("sacctmgr", "-iQ", "load", f"file={folder}/shares")
        return [
            rate,
            rate,
            delay_s,
            int(cycles[2]) / 1e6,
            estimates,
            page_s,
            median_s(lambda: lab("sshare", "-a", "-l"), 5),
        ]


def of_sharewood(folder: Path) -> list[float]:
    jobs = [
        {"tasks": [{"gpus": 1 + n % 4}], "time_limit_s": 3600 + 600 * (n % 7), "duration_s": 3600}
        for n in range(SUBMISSIONS)
    ]
    with running(("nodes", folder / "nodes")) as (_, client, _):
        delay_s = first_instruction_s(
            lambda script: client.post("jobs/", {"command": script, "tasks": [{}]})
        )
        singly_s = median_s(lambda: [client.post("jobs/", job) for job in jobs], 1)
        batch_s = median_s(lambda: client.post("jobs/batch/", {"jobs": jobs}), 3)
    fill = f"import benchmarks.long_queue as own; own.time_cycles(user, {WAITING}, '{folder}/out')"
    with running(("nodes", folder / "nodes"), script=fill) as (_, client, _):
        page_s = median_s(lambda: client.get("jobs/", order="queue", state="pending", limit=30), 21)
    with running(("shares", folder / "shares")) as (_, client, _):
        list_s = median_s(lambda: client.every("associations/"), 5)
    cycle = map(float, (folder / "out").read_text().split())
    return [SUBMISSIONS / singly_s, SUBMISSIONS / batch_s, delay_s, *cycle, page_s, list_s]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nodes").write_text(NODES)
        (folder / "shares").write_text(SHARES)
        ours = of_sharewood(folder)
        columns = {name: of_slurm(conf, folder) for name, conf in SETTINGS.items()}
        columns["Sharewood"] = ours
    print("| Measure |", " | ".join(columns), "| Against the default |")
    for measure, *figures in zip(MEASURES, *columns.values(), strict=True):
        ratio = figures[0] / figures[2] if "(s)" in measure else figures[2] / figures[0]
        print(
            f"| {measure} |", " | ".join(f"{figure:.3g}" for figure in figures), f"| {ratio:.1f} |"
        )


if __name__ == "__main__":
    main()
