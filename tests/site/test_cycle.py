import math
import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from cluster.models import NODES, Node, Partition
from fairshare.models import USAGE, Qos, SharePolicy
from fairshare.services.usage import reset_usage
from live.revisions import bump
from scheduling.algorithms.planner import plan_cycle
from scheduling.models import Allocation, Job, Run
from scheduling.selectors.snapshot import take_snapshot
from scheduling.services.cycle.commit import commit_plan

WEEK_S = 7 * 86400


def test_a_job_waits_with_a_reason_then_runs_and_completes(site):
    first = site.submit("ann", [{"gpus": 4, "count": 2}], duration_s=100)
    site.run()
    second = site.submit("ann", duration_s=10)
    assert site.job(second)["reason"]["code"] == "next_cycle"
    site.run()
    assert [(p["node"], p["gpus"]) for p in site.job(first)["placements"]] == [
        ("n1", [0, 1, 2, 3]),
        ("n2", [0, 1, 2, 3]),
    ]
    assert site.job(second)["reason"]["code"] == "gpus_busy"

    site.run(100)

    done = site.job(first)
    assert (done["state"], done["exit_code"]) == ("completed", 0)
    assert [event["state"] for event in done["history"]] == ["pending", "running", "completed"]
    assert (site.job(second)["state"], site.job(second)["reason"]) == ("running", None)


def test_a_job_that_outlasts_its_limit_times_out(site):
    job = site.submit("ann", duration_s=100, time_limit_s=30)
    site.run()
    site.run(31)
    assert site.job(job)["state"] == "timeout"


def test_a_cancelled_job_holds_its_gpus_until_the_engine_confirms(site):
    job = site.submit("ann")
    site.run()
    assert site.client("ann").post(f"/api/v1/jobs/{job}/cancel/").json()["state"] == "cancelling"
    assert Allocation.objects.filter(node__isnull=False).count() == 1
    site.run()
    assert site.job(job)["state"] == "cancelled"
    assert not Allocation.objects.filter(node__isnull=False).exists()


def test_the_less_served_user_goes_first_and_a_share_edit_changes_that(site):
    for user in ("ann", "bob"):
        site.submit(user, [{"gpus": 4}], duration_s=1000)
    site.run()
    bobs, anns = site.submit("bob"), site.submit("ann")
    site.run(50)
    assert (site.job(anns)["position"], site.job(bobs)["position"]) == (1, 2)

    site.client("boss").patch(f"/api/v1/associations/{site.key('arts')}/", {"shares": 9})
    site.run()

    assert (site.job(anns)["position"], site.job(bobs)["position"]) == (2, 1)


def test_each_run_records_the_strategy_of_its_cycle(site):
    before = site.submit("ann")
    site.run()
    site.client("boss").patch("/api/v1/policy/", {"strategy": "mixed"})
    after = site.submit("ann", [{"gpus": 1, "count": 5}])
    site.run()
    assert [site.job(job)["strategy"] for job in (before, after)] == ["bestfit", "mixed"]
    assert Run.objects.last().best_by_generation[-1] == 4 * 4 + 2 / 5


def test_a_plan_is_rechecked_when_it_is_committed(site):
    cancelled, _ = site.submit("ann"), site.submit("ann")
    snapshot = take_snapshot(site.now)
    site.client("ann").post(f"/api/v1/jobs/{cancelled}/cancel/")
    commit_plan(plan_cycle(snapshot).starts, (), snapshot, site.now)
    assert Run.objects.count() == 1

    site.submit("ann")
    snapshot = take_snapshot(site.now)
    Node.objects.update(state="down")
    bump(NODES)
    commit_plan(plan_cycle(snapshot).starts, (), snapshot, site.now)
    assert Run.objects.count() == 1


@pytest.mark.parametrize(
    ("steps", "is_down"),
    [(1, False), (1000, False), (3, True)],
    ids=["one step", "a thousand steps", "down in between"],
)
def test_usage_is_the_same_however_often_the_scheduler_runs(site, steps, is_down):
    site.submit("ann", [{"gpus": 2}], duration_s=WEEK_S)
    site.run()
    for _ in range(steps):
        if is_down:
            site.restart()
        site.run(2 * WEEK_S / steps)
    # Two GPUs for one half-life, and then one more half-life of decay.
    expected = 2 * (WEEK_S / math.log(2)) * 0.5 * 0.5
    assert site.association("ann")["usage"] == pytest.approx(expected, rel=1e-9)
    assert site.association("science")["usage"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("weights", "nodes", "rate"),
    [
        pytest.param({}, "g,8,4096,2", 0.5, id="per GPU"),
        pytest.param({}, "c,8,4096,0", 3, id="per core where there are no GPUs"),
        pytest.param({"billing_per_gpu": 10, "billing_per_gib": 2}, "g,8,4096,2", 9, id="weights"),
    ],
)
def test_a_run_is_billed_by_its_partitions_weights(site, weights, nodes, rate):
    SharePolicy(half_life_s=0).save()
    site.add_nodes(f"name,cpus,memory_mib,gpus,partitions\n{nodes},other\n")
    Partition.objects.filter(name="other").update(**weights)
    bump(NODES)
    task = {"cpus": 3, "memory_mib": 2048, "gpu_milli": 500 * nodes.startswith("g")}
    site.submit("ann", [task], partition="other", duration_s=100)
    site.run()
    site.run(500)
    assert site.association("ann")["usage"] == pytest.approx(100 * rate)


def test_a_reset_forgets_what_ran_before_it_even_if_not_yet_charged(site):
    SharePolicy(half_life_s=0).save()
    site.submit("ann", duration_s=100)
    site.run()
    site.run(20)
    reset_usage(actor=None, now=site.now + timedelta(seconds=50))
    site.run(500)
    assert site.association("ann")["usage"] == pytest.approx(30)


def test_a_granted_qos_raises_priority_and_another_is_refused(site):
    Qos.objects.create(name="high", priority=5)
    bump(USAGE)
    site.client("boss").patch(
        f"/api/v1/associations/{site.key('bio')}/", {"options": {"qos": "+high"}}
    )
    site.submit("boss", [{"gpus": 4, "count": 2}])
    site.run()
    plain, high = site.submit("ann"), site.submit("ann", qos="high")
    site.run()
    assert site.job(high)["priority"] - site.job(plain)["priority"] == pytest.approx(100_000)
    refusal = site.client("bob").post("/api/v1/jobs/", {"tasks": [{}], "qos": "high"})
    assert "not open to user bob" in refusal.json()["qos"][0]


def test_a_cycle_makes_no_query_per_job(site):
    def queries_with(jobs):
        for _ in range(jobs):
            site.submit("ann", [{"gpu_milli": 100}])
        with CaptureQueriesContext(connection) as queries:
            site.scheduler.step()
        return len(queries)

    site.run()
    for _ in range(2):
        queries_with(1)
    assert queries_with(30) == queries_with(2)


@pytest.mark.parametrize("seed", range(3))
def test_no_history_of_submissions_cancels_and_restarts_overbooks_or_splits_a_job(site, seed):
    rng = random.Random(seed)
    site.client("boss").patch("/api/v1/policy/", {"strategy": ["bestfit", "ga", "mixed"][seed]})
    for _ in range(40):
        gpus = rng.choice([{"gpus": 1}, {"gpus": 2}, {"gpu_milli": 300}, {"gpu_milli": 600}, {}])
        task = {
            "count": rng.randint(1, 3),
            "cpus": rng.randint(1, 12),
            "memory_mib": 20_000,
            **gpus,
        }
        job = site.submit(rng.choice(["ann", "bob"]), [task], duration_s=rng.randint(1, 40))
        if rng.random() < 0.2:
            site.client("boss").post(f"/api/v1/jobs/{rng.randint(max(1, job - 3), job)}/cancel/")
        if rng.random() < 0.1:
            site.restart()
        site.run(rng.randint(0, 8))

        held = Counter()
        for task in Allocation.objects.filter(node__isnull=False):
            held.update({(task.node_name, "core", core): 1000 for core in task.cores})
            held.update({(task.node_name, "gpu", gpu): task.gpu_milli for gpu in task.gpus})
            held[task.node_name, "memory"] += 1000 * task.memory_mib / 65536
            assert max(task.cores) < 32
        assert max(held.values(), default=0) <= 1000
        for job in Job.objects.all():
            tasks = Allocation.objects.filter(run__job=job, node__isnull=False).count()
            assert tasks == (job.shape.groups[0].size if job.state == "running" else 0)
    for _ in range(40):
        site.run(50)
    assert set(Job.objects.values_list("state", flat=True)) == {"completed", "cancelled"}
