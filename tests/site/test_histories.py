"""Random histories through the real loop, checked against the stored rows alone."""

import os
import pickle
import random
from collections import Counter
from datetime import timedelta

import pytest

from cluster.models import NODES, MaintenanceWindow, Node
from live.revisions import bump
from people.models import User
from scheduling.algorithms.jobs.lifecycle import LIVE
from scheduling.algorithms.jobs.tasks import TaskGroup
from scheduling.models import (
    Allocation,
    Job,
    PartitionRows,
    Policy,
    PriorityPolicy,
    QueuePolicy,
    Run,
)
from scheduling.selectors.jobs import stored_queue
from scheduling.selectors.snapshot import take_snapshot
from scheduling.selectors.what_if import forecast
from scheduling.services.jobs.control import cancel_job
from scheduling.services.jobs.requests import JobRequest
from scheduling.services.jobs.submission import submit_job
from tests.site.conftest import SHARES

SEEDS = range(int(os.environ.get("SHAREWOOD_SEEDS", 3)))
seeds = pytest.mark.parametrize("seed", SEEDS)


@pytest.fixture
def site(empty_site):
    nodes = "".join(f"n{number},8,100,4,batch|other|urgent\n" for number in range(3))
    empty_site.add_nodes(f"name,cpus,memory_mib,gpus,partitions\n{nodes}")
    empty_site.add_shares(SHARES)
    empty_site.limit("science", GrpTRES="gres/gpu=7,cpu=20")
    empty_site.limit("arts", MaxJobs="3")
    return empty_site


def submit(site, rng, *, partitions, ends_early, sharing=False):
    gpus, milli = rng.choice([(0, 1000), (0, 1000), (1, 1000), (2, 1000), (1, 400), (3, 1000)])
    task = TaskGroup(
        "worker",
        rng.choice([1, 1, 2]),
        rng.randint(1, 6) * 1000,
        rng.choice([0, 20, 45]),
        gpus,
        milli,
    )
    limit_s, use = rng.randint(1, 8) * 10, rng.random()
    request = JobRequest(
        (task, *[TaskGroup("ps")] * (rng.random() < 0.15)),
        partition=rng.choice(partitions),
        time_limit_s=limit_s,
        duration_s=rng.randint(1, limit_s + 10) if ends_early else limit_s,
        oversubscribe=sharing and use > 0.4,
        exclusive=use < 0.08 and task.size == 1,
    )
    user = User.objects.get(username=rng.choice(["ann", "bob", "carol", "boss"]))
    return submit_job(request, user=user, now=site.now)


def assert_sound():
    held = list(Allocation.objects.filter(node__isnull=False).select_related("run__job__user"))
    used, cores_of = Counter(), {}
    for task in held:
        job, cores = task.run.job, [(task.node_name, core) for core in task.cores]
        cores_of.setdefault(job.pk, []).extend(cores)
        assert max(task.cores) < 8
        used[task.node_name, "memory"] += task.memory_mib / 100
        for gpu in task.gpus:
            used[task.node_name, "gpu", gpu] += task.gpu_milli / 1000
        if job.state == "running" and (QueuePolicy.current().slices_time or not task.run.use):
            used.update((core, job.partition_id if task.run.use == 1 else 0) for core in cores)
        if job.user.username in ("ann", "carol"):
            used["science GPUs"] += len(task.gpus) * task.gpu_milli / 7000
    for run in Run.objects.filter(ended_at=None).select_related("job__user", "job__shape"):
        used["bob's jobs"] += (run.job.user.username == "bob") / 3
        if run.job.user.username in ("ann", "carol"):
            used["science cores"] += sum(g.size * g.cpus for g in run.job.shape.groups) / 20
    assert {what: part for what, part in used.items() if part > 1 + 1e-9} == {}

    in_rows = []
    for rows in PartitionRows.objects.all():
        for row in rows.layout:
            cores = [core for job in row for core in cores_of.get(job, ())]
            assert len(cores) == len(set(cores))
            in_rows += [job for job in row if job in cores_of]
    assert sorted(in_rows) == sorted({task.run.job_id for task in held if task.run.use == 1})


def assert_what_if_changes_nothing(site):
    def state():
        snapshot = take_snapshot(site.now)
        rows = {key: rows.jobs() for key, rows in snapshot.rows.items()}
        return (
            pickle.dumps(vars(snapshot.capacity) | {"inventory": None}),
            repr(snapshot.running),
            rows,
        )

    if job := Job.objects.filter(state="pending").last():
        before = state()
        assert forecast(job, site.now).reason
        assert state() == before


@seeds
def test_nothing_is_overbooked_no_limit_is_passed_and_every_job_ends(site, seed):
    rng = random.Random(seed)
    for name in ("batch", "other", "urgent"):
        site.set(
            name,
            oversubscribe=rng.choice(["NO", "EXCLUSIVE", "YES:2", "FORCE:1", "FORCE:2", "FORCE:3"]),
            preempt_mode=rng.choice(["off", "suspend", "suspend", "requeue", "cancel"]),
            grace_s=rng.choice([0, 7]),
            priority_tier=2 if name == "urgent" else rng.choice([1, 1, 0]),
        )
    site.set(
        QueuePolicy,
        slices_time=rng.random() < 0.8,
        slice_s=5,
        repack=rng.choice(["fewest", "slurm"]),
    )
    site.set(
        Policy,
        strategy=rng.choice(["bestfit", "bestfit", "defrag", "even", "ga"]),
        search_evaluations=10,
    )
    for step in range(400):
        if step < 35:
            job = submit(
                site,
                rng,
                partitions=["batch", "batch", "other", "urgent"],
                ends_early=True,
                sharing=True,
            )
            if rng.random() < 0.15 and (live := list(Job.objects.filter(state__in=LIVE))):
                cancel_job(
                    job_id=rng.choice(live).pk, actor=User(is_superuser=True), now=job.submitted_at
                )
        elif not Job.objects.filter(state__in=LIVE).exists():
            return
        if rng.random() < 0.05:
            site.restart()
        site.run(rng.choice([0, 1, 5]) if step < 35 else 25)
        assert_sound()
        if step % 12 == 11:
            assert_what_if_changes_nothing(site)
    pytest.fail("some jobs never ended")


def estimates(site):
    return {
        job: round(at - site.began.timestamp(), 2) for job, at in stored_queue().estimates.items()
    }


@pytest.mark.parametrize("seed", [*SEEDS, 21])
def test_when_jobs_run_to_their_limits_every_first_estimate_is_exact(site, seed):
    rng, first, site.began = random.Random(seed), {}, site.now
    site.set(PriorityPolicy, fairshare=0)
    window = MaintenanceWindow.objects.create(
        reason="work",
        starts_at=site.now + timedelta(seconds=60),
        ends_at=site.now + timedelta(seconds=90),
    )
    window.nodes.add(Node.objects.first())
    bump(NODES)
    for step in range(400):
        for _ in range(3 * (step < 8)):
            submit(site, rng, partitions=["batch", "other"], ends_early=False)
        site.run()
        first = estimates(site) | first
        if not Job.objects.filter(state="pending").exists() and step >= 8:
            break
        site.run(10)
    starts = {
        run.job_id: (run.started_at - site.began).total_seconds() for run in Run.objects.all()
    }
    assert len(first) > 5
    assert {job: starts[job] for job in first} == first


@seeds
def test_backfill_never_delays_the_first_job_in_the_queue(site, seed):
    rng, promised, site.began = random.Random(seed), {}, site.now
    site.set(PriorityPolicy, fairshare=0)
    site.set("other", oversubscribe="FORCE:2")
    for _ in range(50):
        submit(site, rng, partitions=["batch", "batch", "other"], ends_early=True)
        site.run()
        if head := Job.objects.filter(state="pending").first():
            at = estimates(site)[head.pk]
            assert at <= promised.setdefault(head.pk, at)
        site.run(5)
    assert len(promised) > 1
    for run in Run.objects.filter(job__in=promised):
        assert (run.started_at - site.began).total_seconds() <= promised[run.job_id]
