import pytest

from fairshare.models import TREE, Qos
from live.revisions import bump
from scheduling.models import QueuePolicy
from tests.site.conftest import SHARES


@pytest.fixture
def site(empty_site):
    empty_site.add_nodes("name,cpus,memory_mib,gpus,partitions\nn1,8,1000,4,batch|urgent\n")
    empty_site.add_shares(SHARES)
    empty_site.set("urgent", priority_tier=2)
    return empty_site


def start(site, task, partition="batch", after_s=0, **fields):
    job = site.submit(
        "ann", [task], partition=partition, **{"duration_s": 100, "time_limit_s": 100, **fields}
    )
    site.run()
    site.run(after_s)
    return job


def test_nothing_is_preempted_until_a_partition_allows_it(site):
    jobs = start(site, {"gpus": 4}), start(site, {"gpus": 1}, "urgent")
    assert site.states(*jobs) == ["running", "pending"]


@pytest.mark.parametrize(("mode", "after"), [("requeue", "pending"), ("cancel", "cancelled")])
def test_a_victim_keeps_its_gpus_through_its_grace_time(site, mode, after):
    site.set("batch", preempt_mode=mode, grace_s=20)
    victim, urgent = start(site, {"gpus": 4}), start(site, {"gpus": 4}, "urgent")
    site.run(19)
    waiting = site.job(urgent)
    assert waiting["reason"]["code"] == "preempting"
    assert site.seconds_until(waiting["estimated_start"]) == 1
    site.run(1)
    assert site.states(victim, urgent) == [after, "running"]
    assert f"Preempted by job {urgent}." in str(site.job(victim)["history"])


def test_the_victims_are_those_that_lose_the_least_work(site):
    site.set("batch", preempt_mode="requeue")
    old = start(site, {"gpus": 1}, after_s=5000, duration_s=9000, time_limit_s=9000)
    pair, single = start(site, {"gpus": 2}), start(site, {"gpus": 1})
    urgent = start(site, {"gpus": 2}, "urgent")
    assert site.states(old, pair, single, urgent) == ["running", "pending", "running", "running"]


def test_a_suspended_job_lends_its_cores_to_several_and_then_finishes(site):
    site.set("batch", preempt_mode="suspend")
    victim = start(site, {"cpus": 8}, after_s=40)
    first, second = (
        start(site, {"cpus": 2}, "urgent", after_s=10),
        start(site, {"cpus": 2}, "urgent"),
    )
    assert site.states(victim, first, second) == ["suspended", "running", "running"]
    site.run(90)
    assert site.states(victim, first, second) == ["suspended", "completed", "running"]
    site.run(10)
    site.run(59)
    assert site.states(victim) == ["running"]
    site.run(1)
    assert site.states(victim) == ["completed"]


def test_suspending_frees_no_gpu_so_nobody_is_suspended_for_one(site):
    site.set("batch", preempt_mode="suspend")
    jobs = start(site, {"gpus": 4}), start(site, {"gpus": 1}, "urgent")
    assert site.states(*jobs) == ["running", "pending"]


def test_a_suspended_job_can_be_cancelled(site):
    site.set("batch", preempt_mode="suspend")
    victim, urgent = start(site, {"cpus": 8}), start(site, {"cpus": 8}, "urgent")
    site.client("ann").post(f"/api/v1/jobs/{victim}/cancel/")
    site.run(1)
    assert site.states(victim, urgent) == ["cancelled", "running"]


@pytest.mark.parametrize("sharing", ["NO", "FORCE:1"])
def test_a_higher_qos_preempts_within_one_partition(site, sharing):
    Qos.objects.bulk_create(
        [Qos(name="normal", preempt_mode="suspend"), Qos(name="high", priority=9)]
    )
    bump(TREE)
    site.limit("ann", QOS="+high")
    site.set("batch", oversubscribe=sharing)
    site.set(QueuePolicy, preempt_by="qos")
    jobs = (
        start(site, {"cpus": 8}),
        start(site, {"cpus": 8}, "urgent"),
        start(site, {"cpus": 8}, qos="high"),
    )
    assert site.states(jobs[1]) == ["pending"]
    site.client("ann").post(f"/api/v1/jobs/{jobs[1]}/cancel/")
    site.run()
    assert site.states(jobs[0], jobs[2]) == ["suspended", "running"]
