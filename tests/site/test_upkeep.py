"""Draining, retiring and dividing, none of which may change anything else."""

import pytest
from django.db import transaction

from cluster.models import ClassPolicy, MachinePolicy, MaintenanceWindow, Node, Partition
from live.revisions import bump
from scheduling.models import JOBS, Disagreement, Job
from scheduling.services.jobs.disagreements import record_disagreement
from scheduling.services.site.machine import register_this_machine
from tests.site.panel import Panel, node_page, partition_page, said

MACHINE = "cluster/machinepolicy/1/change/"


@pytest.fixture
def panel(site):
    return Panel(site)


def job_on(site, node, **fields):
    job = site.submit("ann", [{"gpus": 1, "nodes": [node]}], **fields)
    site.run()
    return job


def outvote(site, node):
    site.set(ClassPolicy, strikes=1)
    job = job_on(site, node, duration_s=60, array="0")
    site.run(61)
    with transaction.atomic():
        record_disagreement(Job.objects.get(parent=job), site.now)
        bump(JOBS)


def divide(panel, parts):
    return panel.post("cluster/node/divide/", {"parts": parts, "cpus": 1, "gpus": 0})


def test_a_window_whose_only_node_is_retired_closes_nothing(site, panel):
    panel.add_window(nodes="n1")
    assert "“work” is left with no node" in said(panel.retire("node", "n1"))
    assert site.states(job_on(site, "n2")) == ["running"]


def test_a_window_of_all_nodes_closes_later_ones_too(site, panel):
    panel.add_window(closes_all="on")
    site.add_nodes("name,cpus,memory_mib,gpus\nn3,8,8192,1\n")
    assert site.states(job_on(site, "n3")) == ["pending"]


def test_dividing_keeps_what_was_set_and_can_be_undone(site, panel):
    register_this_machine()
    whole = Node.objects.get(engine="local")
    panel.save("cluster/partition/add/", name="short", engine="local", members=whole.name)
    panel.save(node_page(whole.name), labels="ssd", state="drained", reason="fan")
    panel.add_window(nodes=whole.name)

    def local_nodes():
        nodes = [node for node in site.get("nodes/")["results"] if node["engine"] == "local"]
        for node in nodes:
            assert (node["labels"], sorted(node["partitions"])) == (["ssd"], ["local", "short"])
        stored = Node.objects.filter(engine="local")
        assert set(stored.values_list("state", "reason")) == {("drained", "fan")}
        assert set(MaintenanceWindow.objects.get().nodes.all()) == set(stored)
        return len(nodes)

    for parts in (2, 3):
        divide(panel, parts)
        assert local_nodes() == parts
    assert site.states(job_on(site, "n1")) == ["running"]

    assert "has no effect" in panel.save(MACHINE, kept_memory_mib=100).text
    panel.save(MACHINE, idle_after_s=5)
    assert (MachinePolicy.current().kept_memory_mib, MachinePolicy.current().idle_after_s) == (0, 5)
    panel.post("cluster/node/join/", {})
    panel.save(MACHINE, kept_memory_mib=100)
    assert local_nodes() == 1
    assert Node.objects.get(name=whole.name).memory_mib == whole.memory_mib - 100


def test_clearing_disagreements_leaves_a_later_drain_alone(site, panel):
    for node in ("n1", "n2"):
        outvote(site, node)
    panel.save(node_page("n1"), state="up")
    assert Node.objects.get(name="n1").reason == ""
    panel.save(node_page("n1"), state="drained", reason="repair")
    chosen = list(Disagreement.objects.values_list("pk", flat=True))
    reply = panel.post("scheduling/disagreement/", {"action": "clear", "_selected_action": chosen})
    assert said(reply) == "Cleared the disagreements of n[1-2]. Resumed n2."
    assert list(Node.objects.values_list("state", "reason")) == [("drained", "repair"), ("up", "")]


def test_retiring_keeps_history_reports_and_disagreements(site, panel):
    outvote(site, "n1")
    job = Job.objects.get(parent__isnull=False).pk
    before = site.job(job), site.get("reports/")
    assert before[0]["placements"][0]["node"] == "n1"
    assert said(panel.retire("node", "n1")) == "Retired n1."
    assert "In no partition, and so of no use to jobs: n2." in said(
        panel.retire("partition", "batch")
    )

    site.run()
    assert (site.job(job), site.get("reports/")) == before
    assert [node["name"] for node in site.get("nodes/")["results"]] == ["n2"]
    assert site.get("partitions/")["results"] == []
    assert Disagreement.objects.get().node_name == "n1"
    for page in ("/", "/queue/", f"/jobs/{job}/", "/partitions/", "/submit/", "/reports/"):
        assert panel.client.get(page).status_code == 200
    assert "retired</span>" in panel.client.get("/host-classes/").text


@pytest.mark.parametrize("by_import", [False, True])
def test_a_retired_partition_can_be_added_again_with_its_history(site, panel, by_import):
    site.set("batch", max_time_s=100)
    old = job_on(site, "n1", duration_s=5)
    site.run(6)
    panel.retire("partition", "batch")
    if by_import:
        site.add_nodes("name,cpus,memory_mib,gpus\nn1,8,8192,1\n")
    else:
        panel.save("cluster/partition/add/", name="batch", members="n1")
    new = job_on(site, "n1", time_limit_s=500)
    assert site.states(old, new) == ["completed", "running"]
    assert Partition.objects.get().jobs.count() == 2


def test_what_has_live_jobs_is_not_retired_even_if_they_came_after_the_question(site, panel):
    asked = {
        model: panel.fields(page.replace("change", "delete"))
        for model, page in (("node", node_page("n1")), ("partition", partition_page("batch")))
    }
    job = job_on(site, "n1")
    for model, fields in asked.items():
        refusal = panel.post(f"cluster/{model}/retire/", fields).context["refusal"]
        assert f"job {job}." in refusal
    assert (Node.objects.count(), Partition.objects.get().is_retired) == (2, False)
    panel.retire("node", "n2")
    assert panel.retire("node", "n2").context["refusal"] == "There is no node n2."


def test_drain_and_resume_say_what_they_did_and_which_jobs_it_touches(site, panel):
    running = job_on(site, "n1")
    waiting = site.submit("bob", [{"gpus": 4, "count": 2}])
    assert said(panel.upkeep("drain", "n[1-2]", "new fans")).split("\n") == [
        "Drained n[1-2]. new fans",
        f"Still running there: job {running}.",
        f"Kept waiting until nodes are resumed: job {waiting}.",
    ]
    assert "Drained: n[1-2]. new fans" in panel.concerns()
    assert said(panel.upkeep("resume", "n1,n2")) == "Resumed n[1-2]."
    assert f"there: job {running}." in said(panel.save(node_page("n1"), state="down"))


def test_a_window_with_no_node_left_is_not_announced(site, panel):
    site.maintain("n1", starts_in_s=600, reason="soon")
    assert all("soon" in panel.client.get(path).text for path in ("/admin/", "/partitions/"))
    panel.retire("node", "n1")
    assert "“soon” begins" not in panel.client.get("/admin/").text
    assert "soon" not in panel.client.get("/partitions/").text


def test_saving_a_window_warns_only_of_its_own_nodes_jobs(site, panel):
    job = job_on(site, "n1", duration_s=9000)
    for node in ("n1", "n2"):
        site.maintain(node, reason=node)
    told = [
        said(panel.save(f"cluster/maintenancewindow/{window.pk}/change/"))
        for window in MaintenanceWindow.objects.order_by("reason")
    ]
    assert [f"Still running there: job {job}." in text for text in told] == [True, False]
