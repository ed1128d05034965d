"""What each writing transaction must do, and what it must leave outside."""

import pynvml
import pytest

from cluster.models import NODES
from lab.services import traces
from live.revisions import bump
from scheduling.algorithms.admission import why_never
from scheduling.models import Job
from scheduling.selectors import rules
from scheduling.services.site import shares
from scheduling.services.site.machine import divide_this_machine, register_this_machine
from tests.site.transactions import SUBJECTS, UNFOLLOWED, holds_write_lock, own_models
from tests.support import text

LOG = "job,user,group,submit_s,duration_s,gpus\n1,zoe,vision,0,60,2\n2,ann,bio,5,60,3\n"


def test_every_model_has_a_subject_or_is_known_to_need_none():
    assert set(own_models().values()) == set(" ".join([*SUBJECTS.values(), UNFOLLOWED]).split())


def test_a_service_that_forgets_its_bump_is_caught(site, revision_guard, monkeypatch):
    monkeypatch.setattr("scheduling.services.site.policy.bump", lambda *subjects: None)

    site.client("boss").patch("/api/v1/policy/", {"strategy": "even"})

    assert "wrote Policy, and bumped none of ['policy']" in revision_guard.missed.pop()


@pytest.fixture
def locked(monkeypatch):
    """Watches a function, and lists for each of its calls whether the write lock was held."""

    def watch(module, name):
        usual, calls = getattr(module, name), []

        def watched(*arguments, **options):
            calls.append(holds_write_lock())
            return usual(*arguments, **options)

        monkeypatch.setattr(module, name, watched)
        # So that no selector keeps the function that was there before.
        bump(NODES)
        return calls

    return watch


def test_the_gpu_driver_is_never_asked_under_the_lock(site, locked):
    calls = locked(pynvml, "nvmlInit")
    register_this_machine()
    form = {"kept_cpus": 0, "kept_memory_mib": 9, "idle_after_s": 60}
    site.client("boss").post("/admin/cluster/machinepolicy/1/change/", form, format="multipart")
    divide_this_machine(parts=2, cpus=1, memory_mib=None, gpus=0, gpu_model="", actor=None)
    assert calls == [False] * 3


def test_a_trace_is_read_and_fitted_outside_the_lock(site, locked):
    reads, fits = locked(traces, "read_trace"), locked(rules, "why_never")
    assert traces.import_jobs(text(LOG), user=None, now=site.now) == 2
    assert (reads, fits) == ([False], [False] * 2)


def test_a_submission_with_a_key_is_fitted_outside_the_lock(site, locked):
    fits = locked(rules, "why_never")
    reply = site.client("ann").post(
        "/api/v1/jobs/", {"tasks": [{}]}, headers={"Idempotency-Key": "k"}
    )
    assert (reply.status_code, fits) == (201, [False])


def test_a_repeat_that_overtakes_the_first_request_makes_no_second_job(site, monkeypatch):
    def post():
        body, headers = {"tasks": [{}]}, {"Idempotency-Key": "k"}
        return site.client("ann").post("/api/v1/jobs/", body, headers=headers).json()["id"]

    ids, overtaking = [], [post]

    def slow_fit_test(*arguments):
        while overtaking:
            ids.append(overtaking.pop()())
        return why_never(*arguments)

    monkeypatch.setattr(rules, "why_never", slow_fit_test)
    bump(NODES)
    assert [post()] == ids == list(Job.objects.values_list("id", flat=True))


def test_an_edit_and_a_revert_read_the_tree_under_the_lock(site, locked):
    reads, boss = locked(shares, "current_tree"), site.client("boss")
    boss.patch(f"/api/v1/associations/{site.key('arts')}/", {"shares": 9})
    edit = site.get("share-edits/?ordering=-id")["results"][0]["id"]
    assert boss.post(f"/api/v1/share-edits/{edit}/revert/").status_code == 200
    assert reads == [True, True]
