"""Reservations, estimates and advice."""

from datetime import timedelta

import pytest

from cluster.models import NODES, MaintenanceWindow, Node
from live.revisions import bump
from scheduling.models import Job, PriorityPolicy, QueuePolicy
from tests.site.conftest import SHARES


@pytest.fixture
def site(empty_site):
    empty_site.add_nodes("name,cpus,memory_mib,gpus,gpu_model\nn1,32,65536,8,A100\n")
    empty_site.add_shares(SHARES)
    empty_site.set(PriorityPolicy, fairshare=0)
    return empty_site


def submit(site, gpus, seconds, **fields):
    job = site.submit(
        "ann", [{"gpus": gpus}], **{"time_limit_s": seconds, "duration_s": seconds, **fields}
    )
    site.run()
    return job


def estimate(site, job):
    return (at := site.job(job)["estimated_start"]) and site.seconds_until(at)


@pytest.mark.parametrize(("depth", "state"), [(1000, "running"), (0, "pending")])
def test_a_large_job_amid_a_stream_of_small_ones_starts_by_its_first_estimate(site, depth, state):
    site.set(QueuePolicy, max_reservations=depth)
    for seconds in (30, 70, 100):
        submit(site, 1, seconds)
    large = submit(site, 8, 500)
    assert estimate(site, large) == (100 if depth else None)
    for tick in range(20):
        submit(site, 1, 40, duration_s=15 + tick)
        site.run(5)
    assert site.states(large) == [state]
    assert Job.objects.filter(id__gt=large, state="completed").count() > 5


def test_only_a_job_that_ends_in_time_is_backfilled_and_the_other_is_told_what_would(site):
    running, large = submit(site, 6, 600), submit(site, 8, 100)
    long, short = submit(site, 1, 601), submit(site, 1, 600)
    assert site.states(long, short) == ["pending", "running"]
    answer = site.get(f"jobs/{long}/explanation/")
    assert answer["reason"]["code"] == "reserved"
    assert (answer["running_in_the_way"][-1], answer["waiting_ahead"]) == (running, [large])
    assert answer["suggestion"] == {
        "change": "a time limit of 10 minutes",
        "estimated_start": None,
        "patch": {"time_limit_s": 600},
    }
    assert site.seconds_until(answer["estimated_start"]) == estimate(site, long) == 700


def test_a_dry_run_gives_the_answer_that_the_job_then_gets(site):
    running = submit(site, 3, 600)
    request = {"tasks": [{"gpus": 8}], "time_limit_s": 60}
    before = site.client("bob").post("/api/v1/jobs/", {**request, "dry_run": True}).json()
    job = site.submit("bob", **request)
    site.run()
    assert before == site.get(f"jobs/{job}/explanation/")
    assert (before["running_in_the_way"], before["suggestion"]["change"]) == ([running], "5 GPUs")
    assert site.client("bob").get(f"/api/v1/jobs/{running}/explanation/").status_code == 400


def test_there_is_no_estimate_behind_a_job_with_no_limit_and_yet_no_starving(site):
    submit(site, 1, None, duration_s=50)
    large, small = submit(site, 8, 60), submit(site, 1, None, duration_s=50)
    assert estimate(site, large) is None
    assert "no estimate" in site.client("bob").get("/queue/").content.decode()
    site.run(50)
    assert site.states(large, small) == ["running", "pending"]


def test_maintenance_keeps_out_the_jobs_that_would_run_into_it(site):
    window = [site.now + timedelta(seconds=seconds) for seconds in (100, 303)]
    MaintenanceWindow.objects.create(
        reason="new drivers", starts_at=window[0], ends_at=window[1], closes_all=True
    )
    bump(NODES)
    long, short = submit(site, 1, 101), submit(site, 1, 100)
    assert site.states(long, short) == ["pending", "running"]
    assert "new drivers" in site.job(long)["reason"]["text"]
    assert estimate(site, long) == 303
    site.run(302)
    assert site.states(long) == ["pending"]
    site.run(1)
    assert site.states(long) == ["running"]


def test_an_admin_is_told_which_jobs_may_run_into_a_new_window(site):
    job, _ = submit(site, 1, 7200), submit(site, 1, 60)
    form = {"reason": "power", "closes_all": "on"}
    for name, hours in (("starts_at", 1), ("ends_at", 2)):
        at = site.now + timedelta(hours=hours)
        form |= {f"{name}_0": f"{at:%F}", f"{name}_1": f"{at:%T}"}
    reply = site.client("boss").post(
        "/admin/cluster/maintenancewindow/add/", form, format="multipart", follow=True
    )
    assert f"when “power” begins: job {job}." in reply.content.decode()


def test_a_node_is_drained_with_a_reason_that_users_see(site):
    form = {"action": "drain", "reason": "bad fan", "_selected_action": Node.objects.get().pk}
    site.client("boss").post("/admin/cluster/node/", form, format="multipart")
    assert site.get("nodes/")["results"][0]["reason"] == "bad fan"
    assert "drained: bad fan" in site.client("bob").get("/partitions/").content.decode()
