"""Changing a waiting job, and taking the advice that its page gives."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pytest
from django.core.exceptions import ValidationError

from scheduling.models import Job, PriorityPolicy, Run
from scheduling.services.jobs.changes import change_waiting_job


def fill(site, seconds=1000, gpus=4):
    job = site.submit("bob", [{"gpus": gpus, "count": 2}], duration_s=seconds, time_limit_s=seconds)
    site.run()
    return job


def test_a_changed_job_keeps_its_id_and_age_and_so_gets_the_room_before_a_later_one(site):
    site.submit("bob", [{"cpus": 32}, {"cpus": 31}], duration_s=900, time_limit_s=900)
    site.run()
    first = site.submit("ann", [{"cpus": 2}], time_limit_s=2000)
    site.run(60)
    submitted_at = site.job(first)["submitted_at"]
    later = site.submit("ann", [{"cpus": 1}], time_limit_s=2000)

    job = site.change("ann", first, tasks=[{"cpus": 1}], name="small").json()
    site.run()

    assert (job["id"], job["submitted_at"], job["name"]) == (first, submitted_at, "small")
    assert (job["history"][-1]["event"], job["history"][-1]["cause"]) == (
        "changed",
        "Changed by ann: name “job” → “small”; tasks 1 × worker of 2 cores → 1 × worker of 1 core.",
    )
    assert site.states(first, later) == ["running", "pending"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tasks": [{"gpus": 9}]}, "can never run"),
        ({"tasks": None}, "needs tasks"),
        ({"tasks": [{"excluded_nodes": ["n1", "n2"]}]}, "excludes every node"),
        ({"tasks": [{"excluded_nodes": ["n9"]}]}, "no node n9 to exclude"),
        ({"partition": "none"}, "no partition none"),
        ({"time_limit_s": 7200}, "allows at most"),
        ({"dependency": "afterok:999999"}, "no job 999999"),
        ({"command": "true"}, "Unknown field"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_bad_change_is_refused_and_leaves_the_job_as_it_was(site, changes, words, dry_run):
    site.set("batch", max_time_s=3600)
    job = site.submit("ann", hold=True)
    site.run()
    before = site.job(job)

    reply = site.change("ann", job, name="new", dry_run=dry_run, **changes)

    assert (reply.status_code, words in reply.text) == (400, True), reply.text
    assert site.job(job) == before


def test_a_dependency_may_not_form_a_cycle(site):
    job = site.submit("ann", hold=True)
    second = site.submit("bob", dependency=f"afterok:{job}")
    array = site.submit("ann", dependency=f"afterany:{second}", array="1-2")
    site.run()
    element = site.get(f"jobs/{array}_1/")["id"]
    for label in (job, second, array, f"{array}_2", element):
        assert (
            f"cannot wait for {label},"
            in site.change("ann", job, dependency=f"afterok:{label}").text
        )
    assert site.change("ann", array, dependency=f"afterok:{job}").status_code == 200


def test_a_dry_run_answers_for_the_changed_job_in_its_place_and_stores_nothing(site):
    fill(site, gpus=3)
    job = site.submit("ann", [{"gpus": 2}], time_limit_s=60)
    site.run()
    before = site.job(job)
    assert site.change("ann", job, tasks=[{"gpus": 1}], dry_run=True).json()["starts_now"]
    assert site.change("ann", job, nice=5, dry_run=True).json()["jobs_ahead"] == 0
    assert site.job(job) == before


def test_a_dependency_that_can_never_be_met_can_be_dropped(site):
    failed = site.submit("ann", duration_s=9, time_limit_s=1)
    job = site.submit("ann", dependency=f"afterok:{failed}")
    site.run()
    site.run(2)
    assert site.job(job)["reason"]["code"] == "dependency_never"
    assert "in the queue." not in site.client("ann").get(f"/jobs/{job}/").text
    assert site.change("ann", job, dependency=None, dry_run=True).json()["starts_now"]
    assert site.change("ann", job, dependency="").json()["dependencies"] == []
    site.run()
    assert site.states(job) == ["running"]


def test_the_same_change_twice_is_recorded_once(site):
    job = site.submit("ann", hold=True)
    for _ in range(2):
        history = site.change("ann", job, nice=3, time_limit_s=90).json()["history"]
    assert [event["event"] for event in history] == ["submitted", "changed"]


def test_an_arrays_change_holds_for_the_elements_that_have_not_started(site):
    array = site.submit("ann", [{"gpus": 4}], array="1-40", duration_s=10)
    site.run()
    assert site.change("ann", array, tasks=[{"gpus": 1}], time_limit_s=50).status_code == 200
    for _ in range(8):
        site.run(10)
    elements = site.get(f"jobs/?parent={array}")["results"]
    asked = Counter((len(job["placements"][0]["gpus"]), job["time_limit_s"]) for job in elements)
    assert asked == {(4, None): 2, (1, 50): 38}
    assert "has ended as completed" in site.change("ann", array, nice=1).text


def test_a_running_array_can_be_made_to_wait_for_another_job(site):
    array, other = site.submit("ann", array="1-3%1", duration_s=10), site.submit("ann", hold=True)
    site.run()
    site.change("ann", array, dependency=f"afterok:{other}")
    site.run(30)
    site.run(30)
    assert site.job(array)["tally"] == {"completed": 1, "pending": 2}


def test_a_batch_script_keeps_its_ranks_on_each_node(site):
    script = "#!/bin/sh\n#SBATCH -N 2 --ntasks-per-node=2 -c 4 --gpus-per-task=2 -H\nsrun true"
    job = site.submit("ann", tasks=None, command=script, duration_s=1)
    site.change("ann", job, tasks=[{"count": 1, "cpus": 4, "gpus": 2}])
    spec = Job.objects.get(pk=job).exec_spec
    assert (spec.ranks, spec.cpus_per_rank, spec.gpus_per_rank) == (2, 2, 1)


@pytest.mark.parametrize(
    ("meanwhile", "words"),
    [("start", "just started"), ("cancel", "ended as cancelled"), ("change", "just been changed")],
)
def test_a_change_that_is_overtaken_is_refused(site, meanwhile, words):
    key = site.submit("ann")
    as_read = Job.objects.get(pk=key)
    match meanwhile:
        case "start":
            site.run()
        case "cancel":
            site.client("ann").post(f"/api/v1/jobs/{key}/cancel/")
        case "change":
            site.change("ann", key, nice=1)
    with pytest.raises(ValidationError, match=words):
        change_waiting_job(as_read, {"name": "late"}, actor=as_read.user, now=site.now)
    assert site.job(key)["name"] == "job"


def test_a_job_that_is_made_smaller_does_not_start_on_its_old_reservation(site):
    fill(site, 100)
    job = site.submit("ann", [{"gpus": 4, "count": 2}], time_limit_s=60)
    site.run()
    site.change("ann", job, tasks=[{"gpus": 1}])
    site.run(100)
    assert [len(task["gpus"]) for task in site.job(job)["placements"]] == [1]


def test_a_job_begins_no_earlier_than_it_is_told_and_not_on_an_excluded_node(site):
    begin = site.now + timedelta(seconds=3)
    job = site.submit("ann", [{"excluded_nodes": ["n1"]}], begin=begin.isoformat())
    site.run(2)
    assert site.job(job)["reason"]["code"] == "begin_time"
    site.run(1)
    assert [task["node"] for task in site.job(job)["placements"]] == ["n2"]


def random_job(site, rng):
    task = rng.choice([{"gpus": 1}, {"gpus": 2}, {"gpus": 4}, {"gpu_milli": 600}, {}])
    task = task | {"cpus": rng.choice([1, 8, 20]), "count": rng.choice([1, 1, 2])}
    limit_s = rng.choice([120, 600, 3600])
    fields = {
        "time_limit_s": limit_s,
        "duration_s": limit_s,
        "partition": rng.choice(["batch", "spare"]),
    }
    if fields["partition"] == "spare":
        task["count"] = 1
    return site.submit(rng.choice(["ann", "bob", "carol"]), [task], **fields)


def run_until_started(site, job):
    while not (runs := site.job(job)["runs"]):
        ends = [
            run.started_at + timedelta(seconds=run.job.time_limit_s)
            for run in Run.objects.filter(ended_at=None)
        ]
        site.run((min(ends) - site.now).total_seconds())
    return datetime.fromisoformat(runs[0]["started_at"])


@pytest.mark.parametrize(("seed", "ranks_move"), [(0, False), (1, False), (2, False), (3, True)])
def test_taking_the_advice_gives_a_start_no_later_than_promised(site, seed, ranks_move):
    site.add_nodes("name,cpus,memory_mib,gpus,gpu_model,partitions\ns1,32,65536,4,T4,spare\n")
    site.limit("arts", GrpTRES="gres/gpu=8")
    # Where usage reorders the queue as time passes, only a start at once can be promised.
    if not ranks_move:
        site.set(PriorityPolicy, fairshare=0)
    rng, taken = random.Random(seed), Counter()
    for _ in range(10):
        for _ in range(rng.randint(3, 6)):
            random_job(site, rng)
        site.run()
        waiting = list(Job.objects.filter(state="pending"))
        for job in rng.sample(waiting, min(4, len(waiting))):
            suggestion = site.get(f"jobs/{job.pk}/explanation/")["suggestion"]
            if suggestion and not (ranks_move and suggestion["estimated_start"]):
                promised = suggestion["estimated_start"]
                deadline = datetime.fromisoformat(promised) if promised else site.now
                assert (
                    site.change(job.user.username, job.pk, **suggestion["patch"]).status_code == 200
                )
                site.run()
                assert run_until_started(site, job.pk) <= deadline + timedelta(milliseconds=2)
                taken["later" if promised else "now"] += 1
                break
    assert taken.keys() == ({"now"} if ranks_move else {"now", "later"})


def test_a_time_to_begin_can_be_dropped(site):
    job = site.submit("ann", begin="2100-01-01T00:00:00Z")
    assert "→ any time" in site.change("ann", job, begin=None).json()["history"][-1]["cause"]
    site.run()
    assert site.states(job) == ["running"]
