"""Giving a running job more time, or less."""

import pytest

from cluster.engines.protocol import Ending, Outcome
from people.models import AuditEntry
from scheduling.models import Run


@pytest.fixture
def running(site):
    job = site.submit("ann", [{"gpus": 4, "count": 2}], duration_s=1500, time_limit_s=1000)
    site.run()
    site.run(100)
    return job


def waiting_behind(site):
    job = site.submit("bob", time_limit_s=60)
    site.run()
    return job


def test_an_extended_job_completes(site, running):
    assert site.change("ann", running, time_limit_s=2000).json()["time_limit_s"] == 2000
    site.run()
    assert site.seconds_until(site.job(waiting_behind(site))["estimated_start"]) == 1900
    site.run(1000)
    assert site.states(running) == ["running"]
    site.run(400)
    assert site.states(running) == ["completed"]


def test_a_shortened_job_ends_sooner_and_the_next_is_expected_sooner(site, running):
    waiting = waiting_behind(site)
    site.change("ann", running, time_limit_s=200)
    site.run()
    assert site.seconds_until(site.job(waiting)["estimated_start"]) == 100
    site.run(100)
    assert site.states(running, waiting) == ["timeout", "running"]


def test_only_an_admin_may_delay_a_reservation_and_is_told_whose(site, running):
    waiting = waiting_behind(site)
    told = f"It would delay job {waiting} of bob by 10 minutes."
    refusal = site.change("ann", running, time_limit_s=1600)
    assert (refusal.status_code, refusal.json()["time_limit_s"][0]) == (400, told)

    (delay,) = site.change("boss", running, time_limit_s=1600, dry_run=True).json()["delayed"]
    assert [site.seconds_until(delay[name]) for name in ("estimated_start", "delayed_start")] == [
        900,
        1500,
    ]
    assert site.job(running)["time_limit_s"] == 1000
    assert site.change("boss", running, time_limit_s=1600).json()["warnings"] == [told]
    assert f"Changed job {running} of ann" in AuditEntry.objects.latest("id").summary


def test_an_owner_may_extend_a_job_that_no_reservation_waits_for(site):
    long, short = (
        site.submit("ann", [{"gpus": 4}], duration_s=9000, time_limit_s=s) for s in (900, 300)
    )
    site.run()
    waiting_behind(site)
    assert site.change("ann", long, time_limit_s=5000).status_code == 200
    assert site.change("ann", short, time_limit_s=400).status_code == 400


@pytest.mark.parametrize(
    ("restrict", "words"),
    [
        (lambda site: site.set("batch", max_time_s=1200), "partition batch allows"),
        (lambda site: site.limit("bio", MaxWall="20"), "MaxWall"),
        (lambda site: site.limit("bio", GrpTRESMins="gres/gpu=160"), "GrpTRESMins"),
        (lambda site: site.maintain("n2", starts_in_s=1100, reason="fans"), "maintenance: fans"),
    ],
)
def test_an_owner_keeps_to_their_limits_and_an_admin_need_not(site, running, restrict, words):
    restrict(site)
    assert site.change("ann", running, time_limit_s=1100).status_code == 200
    assert words in site.change("ann", running, time_limit_s=1500).json()["time_limit_s"][0]
    assert words in site.change("boss", running, time_limit_s=1500).json()["warnings"][0]


def test_an_extension_counts_what_other_jobs_take_of_a_budget(site):
    site.limit("bio", GrpTRESMins="gres/gpu=30")
    first, _ = (site.submit("ann", duration_s=9000, time_limit_s=600) for _ in range(2))
    site.run()
    assert site.change("ann", first, time_limit_s=1200).status_code == 200
    assert "could pass a budget" in site.change("ann", first, time_limit_s=1260).text


@pytest.mark.parametrize(
    ("changes", "after_s", "words"),
    [
        ({"time_limit_s": 50}, 0, "already run for 100 seconds"),
        ({"time_limit_s": None}, 0, "has started"),
        ({"time_limit_s": 2000, "tasks": [{}]}, 0, "has started"),
        ({"time_limit_s": 2000}, 899.5, "just reached its time limit"),
        ({"time_limit_s": 2000}, 900, "has ended as timeout"),
    ],
)
def test_what_cannot_be_done_to_a_running_job_is_refused(site, running, changes, after_s, words):
    site.run(after_s)
    assert words in site.change("boss", running, **changes).text
    assert site.job(running)["time_limit_s"] == 1000


def test_a_run_of_an_earlier_release_keeps_its_limit(site, running):
    Run.objects.update(has_fixed_limit=True)
    assert "earlier release" in site.change("ann", running, time_limit_s=2000).text


def test_a_job_is_requeued_at_its_limit_as_often_as_it_asked(site):
    job = site.submit("ann", duration_s=999, time_limit_s=10, requeue_on_timeout=2, retries=5)
    for _ in range(5):
        site.run(10)
    ended = site.job(job)
    assert (ended["state"], [run["outcome"] for run in ended["runs"]]) == (
        "timeout",
        ["timed out"] * 3,
    )


@pytest.mark.parametrize(
    ("after_s", "outcome", "state"),
    [
        (95, Outcome.FAILED, "running"),
        (50, Outcome.FAILED, "failed"),
        (95, Outcome.SUCCEEDED, "completed"),
    ],
)
def test_a_job_that_gives_up_on_its_warning_is_requeued_too(site, after_s, outcome, state):
    limit = {"time_limit_s": 100, "warning_signal": "USR1", "warning_s": 10}
    job = site.submit("ann", duration_s=999, requeue_on_timeout=1, **limit)
    site.run()
    site.run(after_s)
    run = Run.objects.get().pk
    site.engine("simulated")._ended[run] = Ending(run, site.now.timestamp(), outcome)
    site.run()
    assert site.states(job) == [state]


@pytest.mark.parametrize(
    ("limit_s", "words"), [(None, "no time limit"), (120, "as soon as it starts")]
)
def test_a_warning_signal_that_cannot_work_is_pointed_out(site, limit_s, words):
    job = site.submit("ann", time_limit_s=limit_s, warning_signal="USR1", warning_s=300)
    assert words in site.job(job)["warnings"][0]
