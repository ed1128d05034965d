import csv
from datetime import UTC, datetime

import pytest
from django.db import transaction

from cluster.formats.text import Source
from cluster.models import SlurmLink
from scheduling.models import Job, Run, UsageTotal
from slurm.formats.jobs import read_history
from slurm.services.mirror.jobs import JobMirror
from tests.support import CASES, sharewood

TIERS = 'name,cpus,memory_mib,gpus,gpu_model,partitions\nn3,8,1000,4,H100,"low,high"\n'


def report(site, by, user="boss", **query):
    reply = site.client(user).get("/api/v1/reports/", {"by": by, **query})
    assert reply.status_code == 200, reply.content
    return {row[by]: row for row in reply.json()["results"]}


def hours(site, by, **more):
    return {name: row["gpu_hours"] for name, row in report(site, by, **more).items()}


@pytest.mark.parametrize("mode", ["requeue", "suspend"])
def test_totals_equal_the_sum_over_runs(site, mode):
    site.add_nodes(TIERS)
    site.set("high", priority_tier=2)
    site.set("low", preempt_mode=mode, grace_s=0)
    site.submit("ann", [{"gpus": 2, "cpus": 8}], partition="low", duration_s=7200)
    site.submit("carol", [{"count": 2, "gpus": 1, "gpu_milli": 250}], duration_s=10**6)
    site.run()
    site.run(3600)
    site.submit("bob", [{"cpus": 8}], partition="high", duration_s=1800)
    for seconds in (0, 1800, 3600, 3600, 10):
        site.run(seconds)

    runs = [
        (run, ((run.ended_at or site.now) - run.started_at).total_seconds())
        for run in Run.objects.all()
    ]
    gpu_hours = sum(run.gpu_milli * held_s for run, held_s in runs) / 3.6e6
    core_hours = sum(run.cpus * (held_s - run.suspended_s) for run, held_s in runs) / 3600
    for by in ("account", "user", "partition", "gpu_model", "month"):
        rows = report(site, by).values()
        assert sum(row["gpu_hours"] for row in rows) == pytest.approx(gpu_hours)
        assert sum(row["core_hours"] for row in rows) == pytest.approx(core_hours)
        assert sum(row["jobs"] for row in rows) == 3
    ann = report(site, "user")["ann"]
    assert (ann["gpu_hours"], ann["core_hours"]) == {"requeue": (6, 24), "suspend": (5, 16)}[mode]
    assert UsageTotal.objects.exists()
    assert Run.objects.filter(is_totalled=False).count() == 1


def test_a_job_is_split_at_the_end_of_the_month_in_the_sites_zone(site, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    site.now = datetime(2030, 12, 31, 21, tzinfo=UTC)
    site.submit("ann", [{"gpus": 2}], duration_s=5 * 3600)
    site.run(1800)
    site.run(6 * 3600)

    assert hours(site, "month") == {"2030-12": 3, "2031-01": 7}
    assert hours(site, "user", since="2031-01") == {"ann": 7}
    waits = [(row["jobs"], row["mean_wait_s"]) for row in report(site, "month").values()]
    assert waits == [(1, 1800), (0, 0)]


def test_users_see_their_own_and_coordinators_their_accounts(site):
    for user in ("ann", "bob", "carol"):
        site.submit(user, duration_s=60)
        site.submit(user, duration_s=6000)
    site.run()
    site.run(100)

    seen = {user: list(report(site, "user", user)) for user in ("boss", "carol", "ann")}

    assert seen == {"boss": ["ann", "bob", "carol"], "carol": ["ann", "carol"], "ann": ["ann"]}
    assert "arts" not in site.client("carol").get("/reports/").text


def test_an_exported_name_is_never_a_formula(site):
    site.submit("ann", duration_s=3600)
    site.run()
    Run.objects.update(account="=1+1", idle_gpu_s=900)
    site.run(3600)

    reply = site.client("ann").get("/api/v1/reports/csv/?by=account,user")

    assert list(csv.reader(reply.content.decode("utf-8-sig").splitlines()))[1][:5] == [
        "'=1+1",
        "ann",
        "1.0",
        "1.0",
        "0.25",
    ]


def test_a_mirrored_requeued_job_counts_both_runs_and_not_its_step(site):
    records = read_history(Source.open(CASES / "oddities/15_sacct_requeue.txt"), "|", UTC)
    named = [own._replace(user="ann", account="bio", partition="batch") for own in records]
    with transaction.atomic():
        JobMirror(SlurmLink.current(), {}, site.now).follow(named)
    site.run()

    assert hours(site, "month") == {"2019-05": 0, "2025-02": 20}


@pytest.mark.parametrize("query", ["by=colour", "since=2026-13", "until=soon"])
def test_a_bad_query_is_refused_and_the_page_says_so(site, query):
    assert site.client("ann").get(f"/api/v1/reports/?{query}").status_code == 400
    assert "Give months as" in site.client("ann").get(f"/reports/?{query}").text


def test_a_log_is_submitted_under_its_own_users(site, tmp_path):
    rows = "job,user,group,submit_s,duration_s,gpus\nbig,dee,geo,5,60,6\nhuge,dee,geo,9,60,600\n"
    (tmp_path / "log.csv").write_text(rows)

    ran = sharewood("import", "jobs", tmp_path / "log.csv")

    job = Job.objects.get()
    assert (job.name, str(job.association)) == ("big", "dee in geo")
    assert [group.gpus for group in job.shape.groups] == [4, 2]
    assert "left out 1 ×" in ran.stderr
