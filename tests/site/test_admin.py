import pytest
from django.contrib import admin

from cluster.models import Node
from people.models import AuditEntry
from scheduling.models import PriorityPolicy
from scheduling.services.site.machine import register_this_machine
from tests.support import HOSTILE, eventually


@pytest.fixture
def boss(site):
    client = site.client("boss")
    client.default_format = "multipart"
    return client


def node_form(node, **changes):
    gpus = list(node.gpus.all())
    form = {"gpus-TOTAL_FORMS": len(gpus), "gpus-INITIAL_FORMS": len(gpus), "state": "up"}
    form |= {"name": node.name, "cpus": node.cpus, "memory_mib": node.memory_mib}
    form["partitions"] = [partition.pk for partition in node.partitions.all()]
    for row, gpu in enumerate(gpus):
        form |= {f"gpus-{row}-{name}": getattr(gpu, name) for name in ("id", "index", "model")}
    return form | changes


@pytest.mark.parametrize("model", admin.site._registry, ids=lambda model: model.__name__)
def test_every_admin_page_opens_and_keeps_names_as_text(site, boss, model):
    site.add_nodes(
        f"name,cpus,memory_mib,gpus,model,driver,cpu_arch\n{HOSTILE},1,1,1,{HOSTILE},1,x\n"
    )
    site.submit("ann", name=HOSTILE)
    site.run()
    base = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
    row = model.objects.last()
    for url in [base, f"{base}?q=a", *([f"{base}{row.pk}/change/"] if row else [])]:
        page = boss.get(url, follow=True)
        assert page.status_code == 200
        assert HOSTILE not in page.text


def test_a_busy_node_can_be_relabelled_but_not_shrunk_or_deleted(site, boss):
    site.submit("ann", [{"gpus": 4, "cpus": 8, "nodes": ["n1"]}])
    site.run()
    node = Node.objects.get(name="n1")
    url = f"/admin/cluster/node/{node.pk}/"
    for change in ({"cpus": 4}, {"gpus-3-DELETE": "on"}):
        assert (
            "would lose" in boss.post(f"{url}change/", node_form(node, **change), follow=True).text
        )
    boss.post(f"{url}delete/", {"post": "yes"})
    boss.post(f"{url}change/", node_form(node, labels="b, a=1"))

    stored = site.get("nodes/")["results"][0]
    assert (stored["cpus"], len(stored["gpus"]), stored["labels"]) == (32, 4, ["a=1", "b"])
    assert AuditEntry.objects.filter(actor__username="boss", subject="node").count() == 1


def test_a_drained_node_takes_no_job_until_it_is_resumed(site, boss):
    selected = {"_selected_action": list(Node.objects.values_list("pk", flat=True))}
    boss.post("/admin/cluster/node/", {"action": "drain", **selected})
    job = site.submit("ann")
    site.run()
    assert site.job(job)["reason"]["code"] == "nodes_down"
    boss.post("/admin/cluster/node/", {"action": "resume", **selected})
    site.run()
    assert site.job(job)["state"] == "running"


def test_a_job_over_several_local_nodes_really_runs(site, boss):
    register_this_machine()
    boss.post("/admin/cluster/node/divide/", {"parts": 2, "cpus": 1, "gpus": 2})
    register_this_machine()
    job = site.submit("boss", [{"gpus": 2, "count": 2}], command="echo $CUDA_VISIBLE_DEVICES")
    eventually(lambda: site.run() or site.job(job)["state"] == "completed")
    assert sorted(boss.get(f"/api/v1/jobs/{job}/log/").text.split()) == ["0,1", "2,3"]
    assert Node.objects.filter(engine="local").count() == 2


def test_the_weights_page_warns_when_age_can_override_shares(site, boss):
    url = "/admin/scheduling/prioritypolicy/"
    assert "Age can override" not in boss.get(url, follow=True).text
    PriorityPolicy(age=25_001).save()
    assert "Age can override" in boss.get(url, follow=True).text


def test_an_admin_sets_the_half_life_and_resets_usage(site, boss):
    site.add_shares("account,user,shares,usage\nbio,ann,1,800\n")
    url, form = "/admin/fairshare/sharepolicy/1/change/", {"ties": "documented", "period_s": 10}
    boss.post(url, {**form, "half_life_s": 100})
    site.run(200)
    assert site.association("ann")["usage"] == pytest.approx(200, rel=0.05)
    boss.post(url, {**form, "half_life_s": 100, "reset_usage": "on"})
    assert site.association("root")["usage"] == 0
