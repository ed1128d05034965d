import pytest
from django.db import connection

from cluster.models import Partition
from fairshare.models import Association
from live.revisions import bump
from scheduling.models import POLICY, PartitionStrategy, PinRule, Policy
from scheduling.services.jobs.submission import submit_all
from scheduling.web.placements import placements_state
from scheduling.web.topics import status_state

BENCH = [{"role": "measure", "gpus": 2}, {"role": "worker", "gpus": 1, "count": 2}]


@pytest.fixture
def rule(site):
    site.add_nodes("name,cpus,memory_mib,gpus,gpu_model,rack\nn3,32,65536,4,A100,r3\n")

    def create(**fields):
        usual = {"name_pattern": "bench-*", "roles": "measure", "label": "fast"}
        rule = PinRule.objects.create(
            name="timing", account_id=site.key("science"), **usual | fields
        )
        bump(POLICY)
        return rule

    return create


def on_n2(site, *gpu_counts, user="bob", **fields):
    jobs = [
        site.submit(user, [{"gpus": n, "nodes": ["n2"]}], duration_s=500, **fields)
        for n in gpu_counts
    ]
    site.run()
    return jobs


def nodes_of(site, job):
    return [task["node"] for task in site.job(job)["placements"]]


def states(site, jobs):
    return [site.job(job)["state"] for job in jobs]


def test_a_pinned_job_evicts_one_job_which_runs_again_afterwards(site, rule):
    site.client("boss").patch("/api/v1/policy/", {"strategy": "even"})
    jobs = on_n2(site, 1, 2, 1)
    rule()
    pinned = site.submit("ann", BENCH, name="bench-1", duration_s=100)

    site.run()

    assert nodes_of(site, pinned) == ["n2", "n1", "n3"]
    assert states(site, jobs) == ["running", "pending", "running"]
    assert site.job(jobs[1])["reason"]["code"] in ("withheld", "gpus_busy")
    assert placements_state()["nodes"]["n2"]["withheld_for"] == [pinned]

    site.run(100)

    victim = site.job(jobs[1])
    assert [event["state"] for event in victim["history"]] == [
        *("pending", "running", "requeuing", "pending", "running")
    ]
    assert victim["history"][2]["cause"] == f"Evicted from n2 for pinned job {pinned}."
    assert placements_state()["nodes"]["n2"]["withheld_for"] == []


def test_naming_a_job_does_not_trigger_someone_elses_rule(site, rule):
    jobs = on_n2(site, 4, user="boss")
    rule()
    pretender = site.submit("bob", BENCH, name="bench-1")
    site.run()
    assert states(site, [*jobs, pretender]) == ["running", "running"]
    assert "n2" not in nodes_of(site, pretender)


def test_a_rule_needs_an_account_or_a_user(site):
    form = {"name": "open", "name_pattern": "*", "label": "fast", "mode": "preferred"}
    page = site.client("boss").post("/admin/scheduling/pinrule/add/", form, format="multipart")
    assert "Choose an account or a user" in page.text
    assert not PinRule.objects.exists()


def test_asking_for_the_label_evicts_and_withholds_nothing(site, rule):
    jobs = on_n2(site, 3)
    rule()
    asker, other = (site.submit("ann", [{"gpus": n, "labels": ["fast"]}]) for n in (2, 1))
    site.run()
    assert states(site, [*jobs, asker, other]) == ["running", "pending", "running"]


def test_the_special_nodes_spare_gpus_stay_empty(site, rule):
    rule()
    site.submit("ann", BENCH, name="bench-1")
    (stranger,) = on_n2(site, 1)
    assert site.job(stranger)["reason"]["text"].startswith("Pinned jobs have n2 to themselves.")


def test_a_pinned_job_is_never_evicted_for_another(site, rule):
    rule()
    jobs = []
    for _ in range(2):
        jobs.append(site.submit("ann", [{"role": "measure", "gpus": 3}], name="bench-1"))
        site.run()
    assert states(site, jobs) == ["running", "pending"]
    assert site.job(jobs[1])["reason"]["code"] == "pin"


def test_nobody_is_evicted_for_a_job_whose_other_tasks_have_no_room(site, rule):
    jobs = [site.submit("bob", [{"gpus": 4}]) for _ in range(3)]
    site.run()
    rule()
    pinned = site.submit("ann", BENCH, name="bench-1")
    site.run()
    assert states(site, [*jobs, pinned]) == ["running"] * 3 + ["pending"]


def test_pinned_tasks_that_the_node_could_never_hold_are_refused(site, rule):
    rule(mode="required")
    body = {"name": "bench-1", "tasks": [{"role": "measure", "gpus": 3, "count": 2}]}
    assert "falls under pin rule “timing”" in site.client("ann").post("/api/v1/jobs/", body).text


@pytest.mark.parametrize(("mode", "state"), [("preferred", "running"), ("required", "pending")])
def test_a_label_that_no_node_has_warns_on_the_rule_and_on_the_job(site, rule, mode, state):
    stored = rule(label="name=gone", mode=mode)
    job, boss = site.submit("ann", BENCH, name="bench-1"), site.client("boss")
    site.run()
    assert site.job(job)["state"] == state
    assert "labelled name=gone" in site.job(job)["warnings"][0]
    assert "labelled name=gone" in boss.get(f"/jobs/{job}/").text
    for page in ("", f"{stored.pk}/change/"):
        assert "Warning: no node" in boss.get(f"/admin/scheduling/pinrule/{page}").text


def test_a_preferred_rule_gives_way_to_a_job_that_its_node_cannot_hold(site, rule):
    site.add_nodes("name,cpus,memory_mib,gpus,gpu_model\nn4,32,65536,4,T4\n")
    rule()
    job = site.submit("ann", [{"role": "measure", "gpus": 1, "gpu_models": ["T4"]}], name="bench-1")
    site.run()
    assert nodes_of(site, job) == ["n4"]
    assert "placed like any other job" in site.job(job)["warnings"][0]
    assert placements_state()["nodes"]["n2"]["withheld_for"] == []


def test_draining_a_pinned_jobs_node_withholds_no_other(site, rule):
    site.add_nodes("name,cpus,memory_mib,gpus,gpu_model,labels\nn4,32,65536,4,A100,fast\n")
    rule()
    pinned = site.submit("ann", BENCH, name="bench-1", duration_s=900)
    site.run()
    site.close("n2")
    other = site.submit("bob", [{"gpus": 4, "nodes": ["n4"]}])
    site.run()
    assert states(site, [pinned, other]) == ["running", "running"]


@pytest.mark.parametrize("starts_in_s", [-60, 600], ids=["under way", "before its limit"])
def test_maintenance_of_the_special_node_is_named_and_only_a_required_rule_waits(
    site, rule, starts_in_s
):
    stored = rule(mode="required")
    site.maintain("n2", starts_in_s=starts_in_s, reason="new fans")
    job = site.submit("ann", BENCH, name="bench-1", time_limit_s=3600)
    site.run()
    assert "wants n2, which maintenance (new fans) closes" in site.job(job)["reason"]["text"]

    PinRule.objects.filter(pk=stored.pk).update(mode="preferred")
    bump(POLICY)
    site.run()
    assert states(site, [job]) == ["running"]
    assert "n2" not in nodes_of(site, job)


def test_a_rule_knows_a_role_as_submit_spells_it(site, rule):
    rule(roles="Parameter server")
    job = site.submit("ann", [{"role": "ps"}, {"gpus": 1}], name="bench-1")
    site.run()
    assert nodes_of(site, job)[0] == "n2" != nodes_of(site, job)[1]


def test_a_rule_for_a_role_that_no_job_has_says_so(site, rule):
    rule(roles="maesure")
    site.submit("ann", BENCH, name="bench-1")
    page = site.client("boss").get("/admin/scheduling/pinrule/").text
    assert "no recent job has such a role. Jobs have measure, ps and worker." in page
    assert "Pin rule “timing” pins nothing" in site.client("boss").get("/admin/").text


def test_a_verified_job_is_warned_that_it_is_not_pinned(site, rule):
    columns = "name,cpus,memory_mib,gpus,gpu_model,driver,cpu_arch"
    site.add_nodes(f"{columns}\nv1,8,8,4,A100,570.1,x86_64\nv2,8,8,4,A100,570.1,x86_64\n")
    rule()
    job = site.submit("ann", BENCH[:1], name="bench-1", replicas=2)
    assert "does not pin this job" in site.job(job)["warnings"][0]


def test_the_top_strip_names_a_partition_that_has_its_own_strategy(site):
    assert status_state()["status"]["other_strategies"] == ""
    PartitionStrategy.objects.create(
        policy=Policy.objects.create(), partition=Partition.objects.get(), strategy="even"
    )
    bump(POLICY)
    assert status_state()["status"]["other_strategies"] == "batch uses even"


def test_a_partition_may_have_a_strategy_of_its_own(site):
    policy = Policy.objects.create()
    PartitionStrategy.objects.create(
        policy=policy, partition=Partition.objects.get(), strategy="even"
    )
    bump(POLICY)
    job = site.submit("ann", [{"gpus": 1, "count": 2}])
    site.run()
    assert (site.job(job)["strategy"], nodes_of(site, job)) == ("even", ["n1", "n2"])


def test_other_jobs_start_while_a_search_runs_and_cannot_take_its_room(site):
    site.client("boss").patch("/api/v1/policy/", {"strategy": "mixed"})
    site.searcher.is_paused = True
    searched = site.submit("ann", [{"gpus": 1, "count": 6}])
    site.run()
    later = [site.submit("ann", [{"gpus": 1}]) for _ in range(3)]
    site.run()
    assert states(site, [searched, *later]) == ["pending", "running", "running", "pending"]
    assert site.job(searched)["reason"]["code"] == "searching"

    site.searcher.finish()
    site.run()

    held = [
        (task["node"], *task["gpus"])
        for job in (searched, *later)
        for task in site.job(job)["placements"]
    ]
    assert len(set(held)) == len(held) == 8


@pytest.mark.parametrize("meanwhile", ["cancel", "shrink"])
def test_a_search_that_events_overtake_starts_nothing(site, meanwhile):
    site.client("boss").patch("/api/v1/policy/", {"strategy": "ga"})
    site.searcher.is_paused = True
    job = site.submit("ann", [{"gpus": 1, "count": 6}])
    site.run()
    if meanwhile == "cancel":
        site.client("ann").post(f"/api/v1/jobs/{job}/cancel/")
    else:
        site.add_nodes("name,cpus,memory_mib\nn2,1,1\n")
    site.searcher.finish()
    site.run()
    assert site.job(job)["runs"] == []


def test_the_comparison_tries_every_strategy_and_changes_nothing(site):
    job = site.submit("ann", [{"gpus": 1, "count": 4}])
    site.run()
    page = site.client("boss").get("/admin/scheduling/policy/compare/")
    trials = {
        trial.strategy: (trial.jobs, trial.network_cost, trial.nodes)
        for trial in page.context["trials"]
    }
    assert trials == {
        **dict.fromkeys(["bestfit", "ga", "mixed", "defrag"], (1, 0, 1)),
        "even": (1, 16, 2),
    }
    assert len(site.job(job)["runs"]) == 1


def test_a_pinned_job_that_names_no_partition_goes_to_the_one_with_its_node(site, rule):
    site.add_nodes(
        "name,cpus,memory_mib,gpus,partitions,labels\nb1,8,9,4,bench,rig\nb2,8,9,4,bench,\n"
    )
    rule(label="rig")
    assert site.job(site.submit("ann", BENCH, name="bench-1"))["partition"] == "bench"


def test_a_later_rule_that_a_waiting_job_can_never_meet_says_so(site, rule):
    job = site.submit("ann", [{"role": "measure", "gpus": 4, "count": 2}], name="bench-1")
    rule(mode="required")
    site.run()
    assert site.job(job)["reason"]["code"] == "cannot_run"


def test_a_rule_for_a_removed_account_is_marked(site, rule):
    Association.objects.filter(pk=rule().account_id).update(is_removed=True)
    assert "has been removed" in site.client("boss").get("/admin/scheduling/pinrule/").text


def test_the_diagram_of_a_wide_job_leaves_nodes_out_and_says_so(site):
    site.add_nodes("name,cpus,memory_mib\n" + "".join(f"w{n},40,100\n" for n in range(70)))
    job = site.submit("ann", [{"cpus": 40, "count": 70}])
    site.run()
    page = site.client("ann").get(f"/jobs/{job}/").text
    assert page.count('class="box"') == 64
    assert "6 more of its nodes" in page


@pytest.mark.parametrize(
    "groups",
    [
        [{"gpu_milli": 300, "count": 8}, {"role": "b", "gpu_milli": 400, "count": 4}],
        [{"role": role, "cpus": cpus, "count": 2} for role, cpus in (("a", 9), ("b", 7))],
    ],
    ids=["shares of GPUs", "cores"],
)
def test_groups_that_fill_a_node_exactly_are_placed(site, groups):
    job = site.submit("ann", [{**group, "nodes": ["n1"]} for group in groups])
    site.run()
    assert site.states(job) == ["running"]


def test_fit_tests_run_before_the_write_lock_is_taken(site):
    depths = []
    submit_all(lambda _: depths.append(len(connection.atomic_blocks)) or [], "", site.now)
    assert depths == [len(connection.atomic_blocks)]


def test_a_search_starts_nothing_on_room_that_someone_else_has_taken(site):
    """Only Slurm can do that, so a second scheduler, which knows of no search, stands in for it."""
    site.set(Policy, strategy="mixed")
    site.searcher.is_paused = True
    searched = site.submit("ann", [{"gpus": 1, "count": 5}], nice=10**6)
    site.run()
    intruder, first = site.submit("bob", [{"gpus": 4}], duration_s=500), site.scheduler
    site.restart()
    site.run()

    site.scheduler = first
    site.searcher.finish()
    site.run()

    assert states(site, [searched, intruder]) == ["pending", "running"]
