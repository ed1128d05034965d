"""Whether a GPU can be used, as each page, the API, the metrics and the client say it."""

import random
import re
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cluster.models import Node
from live.revisions import bump
from scheduling.algorithms.availability import GpuState
from scheduling.models import POLICY, Allocation, PinRule
from scheduling.web.placements import placements_state
from sharewood.cli import tables

MORE_NODES = "name,cpus,memory_mib,gpus,gpu_model\n" + "".join(
    f"m{number},32,65536,2,T4\n" for number in range(4)
)


def nodes(site):
    return {node["name"]: node for node in site.get("nodes/")["results"]}


def page(site, path):
    return site.client("ann").get(path).text


def test_nodes_are_in_maintenance_from_when_a_window_begins_until_it_ends(site):
    site.maintain("n1", starts_in_s=100, lasts_s=100, reason="new fans")
    assert "Maintenance of n1: new fans." in page(site, "/partitions/")
    seen = []
    for _ in range(3):
        node, is_named = nodes(site)["n1"], "n1 (in maintenance: new fans)" in page(site, "/")
        seen.append((node["state"], node["reason"], node["free_gpus"], node["free_cpus"], is_named))
        site.run(100)
    up = ("up", "", 4, 32, False)
    assert seen == [up, ("maintenance", "new fans", 0, 0, True), up]


def test_a_drained_gpu_is_not_free_and_a_job_is_told_which_node_it_waits_for(site):
    site.close("n1", reason="bad fan")
    job = site.submit("ann", [{"gpus": 4, "count": 2}])
    site.run()
    assert site.job(job)["reason"]["text"].startswith("It waits for n1 (drained: bad fan).")
    assert nodes(site)["n1"]["gpus"][0]["reason"] == "Drained: bad fan."
    assert list(placements_state()["closed"]) == ["n1 (drained: bad fan)"]


def test_a_reason_counts_no_room_on_nodes_in_maintenance(site):
    site.submit("ann", [{"gpus": 4, "nodes": ["n1"]}], duration_s=900)
    site.run()
    site.maintain("n2", reason="bios")
    wide, narrow = (site.submit("ann", [{"gpus": 4, "count": count}]) for count in (2, 1))
    site.run()
    assert site.job(wide)["reason"]["text"].startswith("It waits for n2 (in maintenance: bios).")
    assert {site.job(job)["reason"]["code"] for job in (wide, narrow)} == {"maintenance"}


def test_a_job_with_no_limit_is_told_that_one_would_let_it_start_before_maintenance(site):
    site.maintain("n1", "n2", starts_in_s=20 * 86400)
    job = site.submit("ann")
    site.run()
    assert site.job(job)["reason"]["text"].startswith("It has no time limit")
    suggestion = site.get(f"jobs/{job}/explanation/")["suggestion"]
    assert (suggestion["change"], suggestion["estimated_start"]) == (
        "a time limit of 20 days",
        None,
    )


def test_a_reserved_gpu_names_its_job_until_that_is_cancelled(site):
    site.submit("ann", [{"gpus": 3, "count": 2}], time_limit_s=900, duration_s=900)
    site.run()
    waiting = site.submit("ann", [{"gpus": 4, "nodes": ["n1"]}], time_limit_s=60)
    site.run()
    assert [gpu["reserved_for"] for gpu in nodes(site)["n1"]["gpus"]] == [None] * 3 + [waiting]
    assert f"1 reserved for job {waiting}" in tables.nodes(nodes(site).values())
    site.client("ann").post(f"/api/v1/jobs/{waiting}/cancel/")
    assert nodes(site)["n1"]["gpus"][3]["state"] == "free"


def test_gpus_are_stranded_only_in_a_partition_that_gets_jobs_for_gpus(site):
    site.add_nodes("name,cpus,memory_mib,gpus,gpu_model,partitions\nt1,8,8,1,T4,small\n")
    site.submit("ann", [{"gpus": 3}], partition="batch")
    site.submit("ann", [{}], partition="small")
    site.run()
    stranded = {name: sum(node["stranded"]) for name, node in placements_state()["nodes"].items()}
    assert stranded == {"n1": 1000, "n2": 0, "t1": 0}


def test_the_gpus_of_a_node_in_no_partition_are_not_free(site):
    Node.objects.get(name="n1").partitions.clear()
    site.close()
    assert nodes(site)["n1"]["gpus"][0]["reason"] == "Withheld: it is in no partition."


def disturb(site, rng, names):
    match rng.choice(["submit"] * 4 + ["pin", "close", "close", "maintain"]):
        case "submit":
            task = rng.choice(
                [{"gpu_milli": 300}, {"gpus": 1}, {"gpus": 2}, {"gpus": 4, "count": 2}]
            )
            site.submit("bob", [task], time_limit_s=300, duration_s=rng.randint(20, 300))
        case "pin":
            site.submit("ann", [{"gpus": 1}], time_limit_s=60, duration_s=50)
        case "close":
            site.close(rng.choice(names), state=rng.choice(["up", "up", "drained", "down"]))
        case "maintain":
            site.maintain(rng.choice(names), starts_in_s=rng.randint(0, 40), lasts_s=90)
    site.run(rng.randint(0, 30))


def check_against_stored_rows(site, listed):
    held = Counter()
    for task in Allocation.objects.filter(run__ended_at=None):
        held.update({(task.node_name, index): task.gpu_milli for index in task.gpus})
    for node in Node.objects.all():
        for gpu in listed[node.name]["gpus"]:
            milli = held[node.name, gpu["index"]]
            if milli == 1000:
                assert gpu["state"] == "held"
            elif node.state != "up":
                assert gpu["state"] == node.state
            assert gpu["free_milli"] == (1000 - milli) * (gpu["state"] in ("free", "held"))
            if gpu["reserved_for"]:
                assert site.states(gpu["reserved_for"]) == ["pending"]


def check_totals(site, listed, partitions_page):
    gpus = [gpu for node in listed.values() for gpu in node["gpus"]]
    free = sum(gpu["free_milli"] for gpu in gpus) / 1000
    overview = re.search(r'id="figure-free"[^>]*><b>([\d.]+)', page(site, "/"))[1]
    partitions = re.search(r"([\d.]+) of 16<", partitions_page)[1]
    metrics = sum(
        sample.value
        for family in text_string_to_metric_families(page(site, "/metrics"))
        for sample in family.samples
        if sample.name == "sharewood_gpus" and sample.labels["state"] == "free"
    )
    client = re.findall(r"([\d.]+)/\d  +(?:A100|T4)", tables.nodes(listed.values()))
    said = [float(overview), float(partitions), metrics, sum(map(float, client))]
    assert said == pytest.approx([free] * 4)


def test_every_page_and_the_api_agree_on_each_gpu(site):
    site.add_nodes(MORE_NODES)
    PinRule.objects.create(name="fast", account_id=site.key("bio"), label="fast")
    bump(POLICY)
    rng, names, seen = random.Random(14), list(nodes(site)), set()
    for _ in range(80):
        disturb(site, rng, names)
        listed, drawn, strips = nodes(site), placements_state()["nodes"], page(site, "/partitions/")
        check_against_stored_rows(site, listed)
        check_totals(site, listed, strips)
        for name, node in listed.items():
            said = [(gpu["state"], gpu["reason"], gpu["reserved_for"]) for gpu in node["gpus"]]
            assert drawn[name]["statuses"] == said
            strip = re.search(rf'data-node="{name}".*?class="gpus">(.*?)<', strips, re.S)[1]
            counted = Counter()
            for count, state in re.findall(r"(\d) (?:in )?([a-z]+)", strip):
                counted[state] += int(count)
            assert counted == Counter(state for state, _, _ in said)
            seen |= counted.keys()
    assert seen == set(GpuState)
