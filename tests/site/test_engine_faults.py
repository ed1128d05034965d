"""The loop beside an engine that fails, or that is slow. Each engine has a real thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest

from cluster.models import NODES, EngineName, Node
from cluster.services.nodes import save_nodes
from live.revisions import bump
from scheduling.models import QueuePolicy, Run
from scheduling.services.cycle.driver import MAX_FAILURES
from sharewood.daemon import make_engines
from tests.support import eventually, node

ENGINES = pytest.mark.parametrize("troubled", ["local", "simulated"])
PARTITIONS = {"local": "local", "simulated": "batch"}


class Flaky:
    """Fails the first time that it is told anything, and every other time that it is asked.

    It fails either before or after doing its work.
    """

    def __init__(self, engine, fails_late):
        self.engine, self.fails_late, self.told, self.asked = engine, fails_late, set(), count()

    def reconcile(self, desired):
        is_new = repr(desired) not in self.told
        self.told.add(repr(desired))
        self._call(self.engine.reconcile, desired, fails=is_new)

    def observe(self, now):
        return self._call(self.engine.observe, now, fails=next(self.asked) % 2)

    def _call(self, method, argument, fails):
        result = method(argument) if self.fails_late or not fails else None
        if fails:
            raise RuntimeError("not now")
        return result


class Stuck:
    """Takes as long over each call as the test keeps it waiting."""

    def __init__(self, engine):
        self.engine, self.may_answer = engine, threading.Event()

    def __getattr__(self, name):
        return lambda argument: self.may_answer.wait(60) and getattr(self.engine, name)(argument)


@pytest.fixture
def site(site):
    here = node("here", gpus=0, cpus=1, partitions=("local",))
    save_nodes([here], engine=EngineName.LOCAL)
    yield site
    site.scheduler.close()


def replace_engine(site, name, wrap):
    engines = make_engines()
    engines[name] = wrap(engines[name])
    site.restart(lambda: engines, lambda: ThreadPoolExecutor(1))
    return engines[name]


def submit(site, engine, command="echo once", duration_s=5):
    fields = {"duration_s": duration_s} if engine == "simulated" else {}
    return site.submit("boss", [{}], partition=PARTITIONS[engine], command=command, **fields)


def reaches(site, job, state):
    return eventually(lambda: site.run(1) or site.states(job) == [state])


def log(site, job):
    return site.client("boss").get(f"/api/v1/jobs/{job}/log/").text


@ENGINES
@pytest.mark.parametrize("fails_late", [False, True], ids=["before acting", "after acting"])
def test_an_engine_that_fails_each_call_once_loses_nothing(site, troubled, fails_late):
    engine = replace_engine(site, troubled, lambda engine: Flaky(engine, fails_late))

    assert reaches(site, short := submit(site, troubled), "completed")
    long = submit(site, troubled, "sleep 500", duration_s=10**6)
    assert reaches(site, long, "running")
    site.client("boss").post(f"/api/v1/jobs/{long}/cancel/")
    assert reaches(site, long, "cancelled")

    assert (Run.objects.count(), log(site, short)) == (2, "once\n" if troubled == "local" else "")
    assert len(engine.told) >= 3


def test_a_suspension_and_a_resumption_that_fail_are_made_again(site, tmp_path):
    site.set("local", oversubscribe="FORCE:2")
    site.set(QueuePolicy, slice_s=10_000)
    replace_engine(site, "local", lambda engine: Flaky(engine, fails_late=False))
    first, second = (submit(site, "local", "echo $$; exec sleep 60") for _ in range(2))
    process = psutil.Process(int(eventually(lambda: site.run(1) or log(site, first))))

    for status in (psutil.STATUS_STOPPED, psutil.STATUS_SLEEPING):
        site.run(10_000)
        assert eventually(lambda status=status: site.run(1) or process.status() == status)

    for job in (first, second):
        site.client("boss").post(f"/api/v1/jobs/{job}/cancel/")
        assert reaches(site, job, "cancelled")


@ENGINES
def test_a_slow_engine_delays_no_other_engines_jobs_and_loses_none(site, troubled):
    (other,) = PARTITIONS.keys() - {troubled}
    engine = replace_engine(site, troubled, Stuck)
    waiting_for_it = submit(site, troubled)
    site.run(10)

    for _ in range(2):
        assert reaches(site, submit(site, other), "completed")

    assert site.states(waiting_for_it) == ["running"]
    engine.may_answer.set()
    assert reaches(site, waiting_for_it, "completed")
    assert Run.objects.count() == 3


def test_an_engine_that_is_down_has_no_job_held(site):
    engine = replace_engine(site, "simulated", Stuck)
    working, engine.engine = engine.engine, None
    engine.may_answer.set()
    job = submit(site, "simulated")
    for _ in range(20):
        site.run(1)
    engine.engine = working
    assert reaches(site, job, "completed")
    assert Run.objects.count() == 1


def test_an_engine_is_told_only_what_has_changed(site, monkeypatch):
    jobs = [submit(site, "simulated", duration_s=999) for _ in range(5)]
    site.run()
    engine, told = site.engine("simulated"), []
    usual = engine.reconcile
    monkeypatch.setattr(engine, "reconcile", lambda runs: told.append(runs) or usual(runs))

    site.run(60)
    site.client("boss").post(f"/api/v1/jobs/{jobs[2]}/cancel/")
    site.run()

    run = Run.objects.get(job=jobs[2]).pk
    assert [{key: bool(one) for key, one in runs.items()} for runs in told] == [
        {run: True},
        {run: False},
    ]


def test_a_run_is_picked_up_after_its_node_was_renamed(site):
    job = submit(site, "simulated")
    site.run()
    Node.objects.filter(allocations__isnull=False).update(name="renamed")
    bump(NODES)
    site.restart()
    assert reaches(site, job, "completed")


def test_a_run_that_is_given_up_is_not_started_after_all(site, monkeypatch):
    job, engine, calls = submit(site, "simulated"), site.engine("simulated"), []

    def reconcile(desired):
        calls.extend(filter(None, desired.values()))
        raise RuntimeError("never")

    monkeypatch.setattr(engine, "reconcile", reconcile)
    assert reaches(site, job, "running")
    assert reaches(site, job, "pending")
    site.run(5)
    assert len(calls) == MAX_FAILURES


def test_an_array_whose_elements_cannot_be_launched_is_held_once_with_the_cause(site, monkeypatch):
    def reconcile(desired):
        if any(desired.values()):
            raise NotADirectoryError(20, "Not a directory", "/runs/7")

    monkeypatch.setattr(site.engine("simulated"), "reconcile", reconcile)
    array = site.submit("boss", [{}], partition="batch", array="1-3")
    hold = eventually(lambda: site.run(1) or site.job(array)["hold"])
    assert "Not a directory: '/runs/7'" in hold
    assert [event["cause"] for event in site.job(array)["history"]].count(hold) == 1


def test_a_chore_that_fails_stops_no_job(site, monkeypatch, caplog):
    monkeypatch.setattr("tests.site.conftest.PERIODIC_CHORES", [lambda now: 1 / 0])
    site.restart()
    assert reaches(site, submit(site, "simulated"), "completed")
    assert "A chore failed" in caplog.text
