"""Something changes between two steps of a cycle, at each place where another process could write.

Those are before each query outside a transaction, and before each transaction.
"""

import random
from itertools import count

import pytest
from django.db import connection, transaction
from django.db.models import Q

from cluster.models import NODES, Node
from live.revisions import bump
from people.services import enable_login
from scheduling.algorithms.jobs.dependencies import After
from scheduling.models import Job, Policy, Run
from scheduling.services.jobs.changes import change_waiting_job
from scheduling.services.jobs.control import cancel_job, hold_job
from scheduling.services.site.shares import update_association
from tests.site.conftest import SHARES
from tests.site.transactions import holds_write_lock

NODES_CSV = """name,cpus,memory_mib,gpus,gpu_model,partitions,os,cpu_vendor,cpu_model
{},32,65536,4,A100,batch|urgent,Linux,Intel,Xeon
"""


class Interruption:
    """Calls `act` at the gap of that number."""

    def __init__(self, gap, act):
        self.gaps_left, self.act = gap, act

    def __call__(self, execute, sql, params, many, context):
        if not holds_write_lock() and not sql.startswith(("RELEASE", "ROLLBACK")):
            self.gaps_left -= 1
            if self.gaps_left == -1:
                self.act()
        return execute(sql, params, many, context)


class Race:
    """One node has a victim and a job that would evict it. Others can start jobs of every kind."""

    def __init__(self, site, seed):
        self.site, self.rng = site, random.Random(seed)
        for name in ("n1", "n2", "n3"):
            site.add_nodes(NODES_CSV.format(name))
        site.add_shares(SHARES)
        site.set("urgent", priority_tier=2)
        site.set("batch", preempt_mode="requeue")
        site.set(Policy, strategy="ga", search_evaluations=2)
        on_n1 = [{"gpus": 4, "nodes": ["n1"]}]
        self.victim = site.submit("carol", on_n1, partition="batch", duration_s=999)
        site.run()
        self.preemptor = site.submit("bob", on_n1, partition="urgent")
        self.waiting = [
            self.preemptor,
            site.submit("bob", [{"gpus": 1, "count": 3}], partition="batch"),
            site.submit("bob", partition="batch", host_class="fine"),
            site.submit("bob", partition="batch", array="1-2"),
        ]
        self.never_ends = site.submit("boss", partition="batch", begin="2100-01-01T00:00:00Z")
        self.boss = enable_login(name="boss", admin=True, can_run=False, password="")

    def hold(self):
        chosen = self.some_waiting_jobs()
        for job in chosen:
            hold_job(job_id=job, actor=self.boss, now=self.site.now)
        self.expect(
            barred=Q(job__in=chosen) | Q(job__parent__in=chosen), spared=self.preemptor in chosen
        )

    def cancel(self):
        chosen = self.some_waiting_jobs()
        for job in chosen:
            cancel_job(job_id=job, actor=self.boss, now=self.site.now)
        self.expect(
            barred=Q(job__in=chosen) | Q(job__parent__in=chosen), spared=self.preemptor in chosen
        )

    @transaction.atomic
    def change_node(self):
        drained = self.rng.choice(["n1", "n2"])
        self.site.add_nodes(NODES_CSV.format("n4"))
        Node.objects.filter(name=drained).update(state="drained")
        bump(NODES)
        self.expect(barred=Q(allocations__node_name=drained), spared=drained == "n1")

    def change_jobs(self):
        chosen = [
            job for job in self.some_waiting_jobs() if not Job.objects.get(pk=job).why_unchangeable
        ]
        for job in Job.objects.filter(id__in=chosen):
            after = [After("afternotok", self.never_ends)]
            change_waiting_job(job, {"after": after}, actor=self.boss, now=self.site.now)
        self.expect(
            barred=Q(job__in=chosen) | Q(job__parent__in=chosen), spared=self.preemptor in chosen
        )

    def edit_shares(self):
        limit = self.rng.choice([{"MaxJobs": "0"}, {"GrpTRES": "gres/gpu=0"}])
        update_association(self.site.key("arts"), {"options": limit}, actor=self.boss)
        self.expect(barred=Q(job__user__username="bob"), spared=True)

    def some_waiting_jobs(self):
        jobs = Job.objects.filter(id__in=self.rng.sample(self.waiting, 3))
        return [job.pk for job in jobs if job.can_be_held]

    def expect(self, *, barred, spared):
        """No `barred` run may begin from now on. The victim is `spared` unless it is too late."""
        self.barred = barred & Q(id__gt=Run.objects.last().pk)
        self.is_spared = spared and self.site.states(self.victim) == ["running"]

    def check(self):
        assert not Run.objects.filter(self.barred).exists()
        assert not (self.is_spared and Run.objects.filter(job=self.victim).exclude(stop_by=None))
        assert set(Job.objects.values_list("hold", flat=True)) <= {"", "Held by boss."}


@pytest.mark.parametrize("change", ["hold", "cancel", "change_jobs", "change_node", "edit_shares"])
def test_nothing_is_done_on_facts_that_have_changed(empty_site, change):
    site, race, spared = empty_site, Race(empty_site, change), 0
    for gap in count():
        with transaction.atomic():
            # From here the test's own block stands in for the one around the whole test.
            connection.atomic_blocks[-1]._from_testcase = True
            site.restart()
            with connection.execute_wrapper(
                interruption := Interruption(gap, getattr(race, change))
            ):
                # The second step commits what the search has found.
                site.scheduler.step()
                site.scheduler.searches.commit_finished(site.now)
            if interruption.gaps_left >= 0:
                break
            site.run()
            race.check()
            spared += race.is_spared
            transaction.set_rollback(True)

    assert gap > spared > 10
    site.run()
    assert site.states(race.victim, *race.waiting) == ["pending", *["running"] * 4]
