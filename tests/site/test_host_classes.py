"""Typed and verified jobs, through the real loop on simulated nodes."""

import random
from collections import Counter, defaultdict

import pytest

from cluster.engines.protocol import Ending, ExecSpec, Outcome
from cluster.models import Census, ClassPolicy, Gpu, Node
from cluster.services.nodes import nodes_changed
from people.models import User
from scheduling.algorithms.jobs.lifecycle import LIVE
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.models import Allocation, Disagreement, Job, Run
from scheduling.selectors.classes import class_rows
from scheduling.services.jobs.requests import JobRequest
from scheduling.services.jobs.submission import submit_all
from tests.site.conftest import SHARES
from tests.site.test_histories import seeds
from tests.support import sharewood

HEAD = "name,cpus,memory_mib,gpus,gpu_model,gpu_arch,driver,cpu_arch,os,cpu_vendor,flops,partitions"
VERIFIED = {"replicas": 2, "quorum": 2, "exec_spec": ExecSpec(compare=["-"])}


def nodes(prefix, count, model, gpus=2):
    facts = f"{model},Ampere,570.1,x86_64,Linux,AuthenticAMD,2e12,batch|urgent"
    return "".join(f"\n{prefix}{number},64,1000,{gpus},{facts}" for number in range(count))


@pytest.fixture
def site(empty_site):
    empty_site.add_nodes(HEAD + nodes("a", 4, "A100") + nodes("b", 2, "A40"))
    empty_site.add_shares(SHARES)
    return empty_site


def submit_many(site, count, task, **fields):
    ann = User.objects.get(username="ann")
    request = JobRequest((task,), host_class="gpu-fine", **fields)
    return submit_all(lambda rules: [rules.admit(request, ann) for _ in range(count)], "", site.now)


def change(names, **fields):
    Node.objects.filter(name__in=names).update(**fields)
    nodes_changed()


def make_faulty(name, rate=1):
    Gpu.objects.filter(node__name=name, index=0).update(fault_rate=rate)
    nodes_changed()


def fail(site, run):
    engine = site.engine("simulated")
    engine._expected.pop(run.pk, None)
    engine._ended[run.pk] = Ending(run.pk, site.now.timestamp(), Outcome.FAILED, 1)


def nodes_of(site, key):
    return {task["node"] for task in site.job(key)["placements"]}


def history(site, key):
    return " ".join(event["cause"] for event in site.job(key)["history"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"replicas": 2, "quorum": 3}, "quorum of 3 needs at least 3"),
        ({"quorum": 2}, "quorum of 2"),
        ({"replicas": 5}, "can hold 5 replicas"),
        ({"host_class": "gpu-fine", "tasks": [{"gpus": 2, "count": 5}]}, "all of its tasks"),
        ({"host_class": "best"}, "The types are"),
        ({"replicas": 2, "compare": ["../out"]}, "not a file in the job's folder"),
        ({"replicas": 2, "compare": ["/etc/passwd"]}, "not a file in the job's folder"),
        ({"compare": ["out"]}, "Only replicas"),
        ({"replicas": 2, "array": "1-2"}, "array cannot"),
    ],
)
def test_what_can_never_work_is_refused(site, fields, words):
    assert words in site.refusal("ann", **fields)
    assert not Job.objects.exists()


def test_a_retry_waits_for_its_own_class_until_an_upgrade_empties_it(site):
    job = site.submit("ann", [{"gpus": 2, "count": 2}], host_class="gpu-fine", retries=1)
    site.run()
    letter = min(nodes_of(site, job))[0]
    own = [node.name for node in Node.objects.filter(name__startswith=letter)]
    change(own, state="drained")
    fail(site, Run.objects.get())
    site.run()
    assert "It keeps to gpu-fine class" in site.job(job)["reason"]["text"]
    change(own, driver="580.2")
    site.run()
    assert site.states(job) == ["running"]
    assert "Results may now differ" in history(site, job)


def test_a_mismatch_with_no_node_to_spare_is_inconclusive(site):
    make_faulty("b0")
    job = site.submit("ann", [{"gpus": 2, "gpu_models": ["A40"]}], replicas=2)
    site.run()
    site.run(61)
    assert site.job(job)["state"] == "failed"
    assert "nconclusive" in site.job(job)["reason"]["text"]
    assert not Disagreement.objects.exists()


def finish(site, run, digest):
    engine = site.engine("simulated")
    engine._expected.pop(run.pk, None)
    engine._ended[run.pk] = Ending(
        run.pk, site.now.timestamp(), Outcome.SUCCEEDED, 0, digest=digest
    )
    site.run()


def test_two_quick_wrong_results_do_not_beat_three_right_ones(site):
    site.add_nodes(HEAD + nodes("c", 1, "A100"))
    job = site.submit("ann", replicas=5, duration_s=900)
    site.run()
    runs = list(Run.objects.order_by("id"))
    for run, digest in zip(runs, ["bad", "bad", "good", "good", "good"], strict=True):
        assert site.states(job) == ["running"]
        finish(site, run, digest)
    site.run()
    assert "Validated by 3 replicas, against 2." in history(site, job)
    outvoted = Job.objects.filter(verdict="outvoted").values_list("runs__digest", flat=True)
    assert list(outvoted) == ["bad", "bad"]


def test_replicas_go_to_a_class_that_has_enough_nodes_up(site):
    site.close("a1", "a2", "a3")
    job = site.submit("ann", replicas=2)
    site.run()
    assert set(Allocation.objects.values_list("node_name", flat=True)) == {"b0", "b1"}
    site.run(61)
    assert site.states(job) == ["completed"]


def test_replicas_commit_to_no_class_while_none_has_enough_nodes_up(site):
    site.close("a1", "a2", "a3", "b1", reason="fans")
    job = site.submit("ann", replicas=2)
    site.run()
    assert "Closed: a1, a2, a3 and b1 (drained: fans)." in site.job(job)["reason"]["text"]
    site.close("b1", state="up")
    site.run()
    site.run(61)
    assert site.states(job) == ["completed"]


def test_every_replica_is_charged_and_cancelling_reaches_them_all(site):
    job = site.submit("ann", replicas=3, duration_s=900)
    site.run()
    site.run(100)
    assert site.association("ann")["usage"] == pytest.approx(300, rel=0.01)
    site.client("ann").post(f"/api/v1/jobs/{job}/cancel/")
    site.run()
    site.run(1)
    assert set(Job.objects.values_list("state", flat=True)) == {"cancelled"}
    assert site.get("jobs/")["count"] == 1


def test_a_backlog_for_one_class_does_not_hold_up_another(site):
    backlog = submit_many(site, 10_000, TaskGroup(gpus=2), duration_s=900)
    small = Node.objects.get(name="b0").host_classes.get(type="gpu-fine").number
    Job.objects.update(class_number=small)
    site.run()
    others = [site.submit("ann", host_class="gpu-fine") for _ in range(8)]
    site.run()
    assert site.states(*others) == ["running"] * 8
    assert site.job(backlog[-1].pk)["reason"]["code"] == "window"
    rows = site.get("host-classes/")["results"]
    row = next(row for row in rows if (row["type"], row["class"]) == ("gpu-fine", small))
    assert (row["slots_in_use"], row["quota"], row["nodes"]) == (1, 1, ["b0", "b1"])


def test_one_faulty_gpu_is_found_and_no_wrong_result_is_accepted(site):
    site.add_nodes(HEAD + nodes("c", 24, "A100", gpus=8))
    site.set(ClassPolicy, window=4000)
    make_faulty("a1", 0.8)
    submit_many(site, 1000, TaskGroup(gpus=1), duration_s=10, **VERIFIED)
    for _ in range(60):
        site.run(10)
    heads = Job.objects.filter(parent=None)
    assert Counter(heads.values_list("state", flat=True)) == {"completed": 1000}
    accepted = defaultdict(list)
    for head, digest in Run.objects.filter(job__verdict="valid").values_list(
        "job__parent", "digest"
    ):
        accepted[head].append(digest)
    # A wrong simulated result is unique to its run, so two that agree are right.
    assert Counter((len(own), len(set(own))) for own in accepted.values()) == {(2, 1): 1000}
    assert {(one.node.name, *one.gpus) for one in Disagreement.objects.all()} == {("a1", 0)}
    assert [node.name for node in Node.objects.exclude(state="up")] == ["a1"]

    chosen = {"action": "clear", "_selected_action": Disagreement.objects.first().pk}
    site.client("boss").post("/admin/scheduling/disagreement/", chosen, format="multipart")
    assert not Node.objects.exclude(state="up").exists()
    assert not Disagreement.objects.filter(is_cleared=False).exists()


@seeds
def test_classes_hold_through_failures_preemptions_and_upgrades(site, seed):
    rng, class_at_start = random.Random(seed), {}
    site.set("batch", preempt_mode="requeue")
    site.set("urgent", priority_tier=2)
    site.set(ClassPolicy, window=16, census_period_s=30, strikes=0)
    make_faulty("a0", 0.5)
    for step in range(300):
        if step < 40:
            kind = rng.choice([{"replicas": 2}, {"retries": 2}, {"partition": "urgent"}])
            tasks = [{"gpus": rng.randint(1, 2), "count": 1 if "replicas" in kind else 2}]
            fields = {"host_class": rng.choice(["gpu-fine", "gpu-coarse"]), **kind}
            site.client("ann").post("/api/v1/jobs/", {"tasks": tasks, "duration_s": 15, **fields})
            if rng.random() < 0.12:
                change(rng.choice([["a0", "a1"], ["a2", "a3"], ["b0", "b1"]]), driver=f"6{step}.1")
            if rng.random() < 0.3 and (live := list(Run.objects.filter(ended_at=None))):
                fail(site, rng.choice(live))
        elif not Job.objects.filter(state__in=LIVE).exists():
            break
        site.run(4 if step < 40 else 15)

        classes, used = defaultdict(set), defaultdict(set)
        for task in Allocation.objects.exclude(node=None).select_related("run__job", "node"):
            job = task.run.job
            now = task.node.host_classes.get(type=job.class_type).number
            classes[job.parent_id or job.pk].add(class_at_start.setdefault(task.pk, now))
            if job.parent_id:
                used[job.parent_id, task.node_name].add(job.pk)
        assert all(len(own) == 1 for own in [*classes.values(), *used.values()])
        assert all(row.slots_in_use <= row.quota for row in class_rows())
    assert Job.objects.filter(parent=None).count() > 25
    assert not Job.objects.filter(state__in=LIVE).exists()
    assert Run.objects.filter(attempt__gt=1).exists()


def test_the_census_moves_slots_to_the_class_that_did_the_work(site):
    site.submit("ann", [{"gpus": 1, "gpu_models": ["A40"]}], duration_s=600)
    site.run()
    site.run(601)
    form = dict.fromkeys(("weight_fine", "weight_coarse", "weight_gpu_fine", "strikes"), 1)
    form |= {"weight_gpu_coarse": 1, "window": 80, "census_period_s": 999, "fastest_flops": 1e18}
    route = "/admin/cluster/classpolicy/1/change/"
    site.client("boss").post(route, {**form, "census": "now"}, format="multipart")
    quotas = {row.traits[:3]: row.quota for row in class_rows() if row.type == "gpu-fine"}
    assert quotas == {"unc": 10, "A10": 1, "A40": 10}
    assert (Census.current().mean_flops, Census.current().deviation_flops) == (2e12, 0)
    assert "HR type gpu-fine: weight 1.000000 nslots 20\n" in sharewood("census").stdout


def test_a_damaged_census_file_names_its_line_and_changes_nothing(site, tmp_path):
    sharewood("export", "census", tmp_path)
    file = tmp_path / "hr_info.txt"
    good = file.read_text().replace("\n267 0.000000", "\n267 600.000000")
    file.write_text(good)
    assert sharewood("import", "census", tmp_path).exit_code == 0
    file.write_text(good.replace("\n267 600.0", "\n267 9.0").replace("\n300 0.000000", "\n300 x"))
    assert (
        "hr_info.txt, line 302: 'x' is not a number"
        in sharewood("import", "census", tmp_path).stderr
    )
    sharewood("export", "census", tmp_path)
    assert file.read_text() == good
