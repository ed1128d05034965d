"""Jobs that share cores: rows, time slices and what they are charged."""

import re

import pytest

from cluster.formats.text import Source
from cluster.models import Partition
from fairshare.models import SharePolicy
from scheduling.models import PriorityPolicy, QueuePolicy
from scheduling.services.site.nodes import import_nodes
from tests.site.conftest import SHARES
from tests.support import CASES

RECORDED = CASES / "slurm-22.05"
SBATCH = re.compile(r"\$ sbatch -J (\w) .* -p (\w+) -c(\d+)(?: --gres=gpu:(\d))?")
ROW = re.compile(r"\d+ (\w) ([A-Z]+) \S+ (\S+)")


def cores_of(job):
    cores = [core for task in job["placements"] for core in task["cores"]]
    return "-".join(map(str, dict.fromkeys([cores[0], cores[-1]]))) if cores else "-"


@pytest.mark.parametrize("late", ["", "FG"], ids=["as recorded", "F and G kept from backfill"])
@pytest.mark.parametrize("mode", ["gang", "plain"])
def test_jobs_start_wait_and_take_turns_as_they_did_in_slurm(empty_site, mode, late):
    """Slurm left cores idle for E. Backfill gives them to F and G, unless those come later."""
    site, jobs, kept_back, compared = empty_site, {}, [], 0
    import_nodes(Source.open(RECORDED / "slurm.conf"))
    site.add_shares(SHARES)
    site.set(QueuePolicy, slices_time=mode == "gang", slice_s=10)

    def sbatch(name, partition, cpus, gpus):
        task = {"cpus": int(cpus), "gpus": int(gpus or 0), "memory_mib": 100, "nodes": ["node1"]}
        jobs[name] = site.submit(
            "ann", [task], partition=partition, time_limit_s=1800, duration_s=900
        )
        site.run(0.01)

    def scancel(*names):
        for name in names:
            site.client("ann").post(f"/api/v1/jobs/{jobs[name]}/cancel/")
        site.run()

    for line in (RECORDED / f"force2-{mode}.txt").read_text().splitlines():
        if (command := SBATCH.match(line)) and command[1] in late:
            kept_back.append(command.groups())
        elif command:
            scancel(*jobs if command[1] in "HJL" else ())
            sbatch(*command.groups())
        elif line.endswith("s later"):
            site.run(10)
        elif line.startswith("$ scancel"):
            scancel(line[-1])
            for submission in kept_back:
                sbatch(*submission)
        elif (row := ROW.match(line)) and row[1] in jobs:
            job = site.job(jobs[row[1]])
            if row[1] in "FG" and not late:
                assert job["state"] != "pending" or row[2] == "PENDING", line
            else:
                assert (job["state"].upper(), cores_of(job)) == (row[2], row[3]), line
            compared += 1
    assert compared >= 17


@pytest.fixture
def shared(site):
    site.add_nodes("name,cpus,memory_mib,gpus,partitions\ns1,4,1000,2,shared\n")
    site.set("shared", oversubscribe="FORCE:2")
    site.set(PriorityPolicy, fairshare=0)
    return site


def submit(site, user="ann", task=None, **fields):
    job = site.submit(
        user, [task or {"cpus": 4}], partition="shared", **{"duration_s": 1000, **fields}
    )
    site.run()
    return job


def test_time_spent_suspended_counts_neither_against_the_limit_nor_as_cores(shared):
    shared.set(SharePolicy, half_life_s=0)
    shared.set("shared", billing_per_core=1, billing_per_gpu=100)
    one = submit(shared, "ann", {"cpus": 4, "gpus": 1}, time_limit_s=60)
    other = submit(shared, "bob", time_limit_s=60)
    seen = []
    for _ in range(5):
        seen.append(shared.states(one, other))
        shared.restart()
        shared.run(30)
    assert seen == [
        ["running", "suspended"],
        ["suspended", "running"],
        ["running", "suspended"],
        ["timeout", "running"],
        ["timeout", "timeout"],
    ]
    assert shared.association("ann")["usage"] == pytest.approx(4 * 60 + 100 * 90)
    assert shared.association("bob")["usage"] == pytest.approx(4 * 60)
    assert [event["event"] for event in shared.job(one)["history"]].count("suspended") == 1


def test_turning_slices_off_lets_the_jobs_run_together(shared):
    jobs = submit(shared), submit(shared), submit(shared)
    assert shared.states(*jobs) == ["running", "suspended", "pending"]
    assert "one row" in shared.job(jobs[2])["reason"]["text"]
    shared.set(QueuePolicy, slices_time=False)
    shared.run()
    assert shared.states(*jobs) == ["running", "running", "pending"]


def test_under_yes_only_the_jobs_that_ask_share(shared):
    shared.set("shared", oversubscribe="YES:2")
    jobs = submit(shared, oversubscribe=True), submit(shared, oversubscribe=True, time_limit_s=9)
    alone = submit(shared, task={"cpus": 1})
    assert shared.states(*jobs, alone) == ["running", "suspended", "pending"]


@pytest.mark.parametrize(("setting", "asks"), [("EXCLUSIVE", {}), ("NO", {"exclusive": True})])
def test_an_exclusive_job_holds_every_core_of_its_node(shared, setting, asks):
    shared.set("shared", oversubscribe=setting)
    first, second = submit(shared, task={"cpus": 1}, **asks), submit(shared, task={"cpus": 1})
    assert shared.job(first)["placements"][0]["cores"] == [0, 1, 2, 3]
    assert shared.states(second) == ["pending"]


def test_jobs_that_share_run_on_when_their_partition_stops_sharing(shared):
    jobs = submit(shared, duration_s=40), submit(shared, duration_s=40)
    shared.set("shared", oversubscribe="NO")
    late = submit(shared, duration_s=1)
    for _ in range(10):
        shared.run(10)
    assert shared.states(*jobs, late) == ["completed"] * 3


def test_the_page_draws_a_block_for_each_job_in_its_row(shared):
    one, other = submit(shared, task={"cpus": 3}), submit(shared, task={"cpus": 2})
    page = shared.client("bob").get("/partitions/").content.decode()
    blocks = re.findall(
        r'class="(block[^"]*)"[^>]*data-job="(\d+)" '
        r'style="--row: (\d); --first: (\d); --span: (\d)',
        page,
    )
    assert blocks == [
        ("block", str(one), "0", "0", "3"),
        ("block suspended", str(other), "1", "0", "2"),
    ]
    assert Partition.objects.count() == page.count('<a id="partition-')
