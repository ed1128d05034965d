import errno
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from scheduling.algorithms import priority, requests
from scheduling.models import Job, QueuePolicy, Retention, Run
from scheduling.services.site.pruning import prune
from tests.support import sharewood

DAY_S = 86400


@pytest.mark.parametrize(("module", "name"), [(requests, "constrain"), (priority, "totals")])
def test_a_job_that_breaks_the_planner_is_held_and_the_rest_go_on(site, monkeypatch, module, name):
    usual = getattr(module, name)

    def breaking(*arguments):
        assert "poison" not in repr(arguments), "bad sums"
        return usual(*arguments)

    before, bad, after = (site.submit("ann", [{"role": role}]) for role in ("a", "poison", "b"))
    sweep = site.submit("bob", [{"role": "poison"}], array="1-50")
    with monkeypatch.context() as patch:
        patch.setattr(module, name, breaking)
        site.run()
        site.run(10)

    assert site.states(before, bad, after, sweep) == ["running", "pending", "running", "pending"]
    for key in (bad, sweep):
        assert "the planner failed on it: AssertionError" in site.job(key)["reason"]["text"]
    site.client("ann").post(f"/api/v1/jobs/{bad}/release/")
    site.run()
    assert site.states(bad) == ["running"]


def test_a_job_that_breaks_an_engine_is_held_but_a_full_disk_holds_none(site, monkeypatch, caplog):
    bad, good = site.submit("ann", name="poison"), site.submit("ann")
    engine, is_full = site.engine("simulated"), True

    def reconcile(desired, usual=engine.reconcile):
        if is_full:
            raise OSError(errno.ENOSPC, "No space")
        assert "poison" not in repr(desired)
        usual(desired)

    monkeypatch.setattr(engine, "reconcile", reconcile)
    for _ in range(10):
        site.run(1)
    assert "No space" in caplog.text
    assert site.states(bad, good) == ["running", "running"]
    is_full = False
    for _ in range(10):
        site.run(10)

    assert site.states(bad, good) == ["pending", "completed"]
    assert "simulated engine failed on it" in site.job(bad)["reason"]["text"]
    assert not Run.objects.filter(ended_at=None).exists()


def test_the_health_check_fails_while_the_scheduler_stalls(site):
    site.run()
    assert Client().get("/healthz").status_code == 200
    site.now += timedelta(minutes=2)
    assert Client().get("/healthz").status_code == 503
    assert "No scheduler has run for 2 minutes" in sharewood("check").stdout
    site.run()
    assert Client().get("/healthz").status_code == 200


def test_check_names_each_problem_with_its_remedy(site, settings):
    site.run()
    settings.HOME.chmod(0o755)

    failed = sharewood("check")

    assert failed.exit_code == 1
    assert f"chmod o= {settings.HOME}" in failed.stdout
    assert "adduser NAME --admin" in failed.stdout
    settings.HOME.chmod(0o700)
    site.client("boss")
    assert sharewood("check").exit_code == 0


def test_metrics_are_for_prometheus_and_public_only_on_request(site, settings):
    site.submit("ann", [{"gpus": 3}])
    site.run()
    assert Client().get("/metrics").status_code == 401
    settings.HAS_PUBLIC_METRICS = True

    families = text_string_to_metric_families(Client().get("/metrics").text)

    found = {
        (own.name, *own.labels.values()): own.value for family in families for own in family.samples
    }
    assert found["sharewood_gpus", "A100", "used"] == 3
    assert found["sharewood_jobs", "running"] == 1
    assert found["sharewood_share_promised_ratio", "science"] == pytest.approx(0.6)


def test_pruning_keeps_usage_and_whatever_a_live_job_needs(site, settings):
    old, awaited = site.submit("ann"), site.submit("ann")
    sweep = site.submit("ann", array="1-3")
    waiting = site.submit("bob", dependency=f"afterok:{awaited}", hold=True)
    site.run()
    site.run(60)
    site.run(40 * DAY_S)
    new = site.submit("bob")
    site.run()
    site.run(60)
    for run in Run.objects.all():
        (settings.HOME / f"runs/{run.pk}").mkdir(parents=True)
    report, usage = site.get("reports/?by=user,month"), site.association("ann")["usage"]

    prune(site.now)
    assert Job.objects.filter(id__in=[old, sweep]).count() == 2
    site.set(Retention, logs_days=7, history_days=30)
    prune(site.now)
    site.run(10)

    assert list(Job.objects.values_list("id", flat=True)) == [awaited, waiting, new]
    assert [int(own.name) for own in settings.HOME.glob("runs/*")] == [Run.objects.last().pk]
    assert site.get("reports/?by=user,month") == report
    assert site.association("ann")["usage"] == pytest.approx(usage, rel=1e-3)


def test_a_repeated_key_gets_the_same_job(site):
    def post(user, key, route="jobs/", **body):
        return site.client(user).post(f"/api/v1/{route}", body, headers={"Idempotency-Key": key})

    first, again, theirs = (post(user, "k", tasks=[{}]) for user in ("ann", "ann", "bob"))
    batches = [post("ann", "b", "jobs/batch/", jobs=[{"tasks": [{}]}] * 2).json() for _ in "ab"]

    assert first.json()["id"] == again.json()["id"] != theirs.json()["id"]
    assert batches[0] == batches[1]
    assert "another request" in post("ann", "k", tasks=[{"cpus": 2}]).text
    assert Job.objects.count() == 4


def test_waiting_jobs_and_uploads_past_their_limits_are_refused(site):
    site.set(QueuePolicy, max_waiting=2)
    site.submit("ann", array="1-500")
    site.submit("ann")
    assert "limit is 2 waiting jobs" in site.refusal("ann")
    site.submit("bob")

    wordy = site.client("boss").post(
        "/api/v1/experiments/", {"variants": "x" * 3_000_000}, format="multipart"
    )
    assert "limit of 2.5 MiB" in wordy.text
    huge = site.client("boss").post(
        "/api/v1/experiments/", {}, format="multipart", CONTENT_LENGTH=2**30
    )
    assert (huge.status_code, huge.json()) == (
        413,
        {"detail": "The request is larger than the limit of 64 MiB."},
    )


def test_no_page_or_list_asks_more_queries_for_more_data(site):
    paths = ["/", "/queue/", "/partitions/", "/shares/", "/host-classes/", "/reports/", "/metrics"]
    paths += [
        f"/api/v1/{name}/" for name in ("jobs", "nodes", "partitions", "associations", "reports")
    ]
    paths += [
        f"/admin/{name}/"
        for name in ("scheduling/job", "scheduling/run", "cluster/node", "fairshare/association")
    ]

    def queries_after(first, last):
        site.add_nodes(
            "name,cpus,memory_mib,gpus,partitions\n"
            + "".join(f"x{n},4,9,1,p{n}\n" for n in range(first, last))
        )
        site.add_shares(
            "".join(
                f"Parent - root\nAccount - a{n}\nParent - a{n}\nUser - u{n}\n"
                for n in range(first, last)
            )
        )
        for number in range(first, last):
            for user in (f"u{number}", f"u{number}", "boss"):
                site.submit(user, partition=f"p{number}", duration_s=15)
        site.run()
        site.run(20)
        client, counts = site.client("boss"), {}
        for path in paths:
            client.get(path)
            with CaptureQueriesContext(connection) as asked:
                assert client.get(path).status_code == 200
            counts[path] = len(asked)
        return counts

    site.submit("boss", duration_s=999)
    few, many = queries_after(0, 2), queries_after(2, 9)
    assert {path for path in paths if many[path] > few[path]} == set()


def test_an_error_in_picking_up_a_running_job_never_starts_it_again(site, monkeypatch):
    key = site.submit("ann", retries=1)
    site.run()
    site.restart()
    with monkeypatch.context() as patch:
        patch.setattr(site.engine("simulated"), "reconcile", lambda desired: 1 / 0)
        for _ in range(10):
            site.run(1)

    assert (site.states(key), Run.objects.count()) == (["running"], 1)
    site.run(60)
    assert (site.states(key), Run.objects.count()) == (["completed"], 1)
