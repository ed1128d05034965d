"""A site in the test database, with the real scheduler on a clock that the test moves."""

from concurrent.futures import Executor, Future
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone
from rest_framework.test import APIClient

from cluster.models import NODES as NODES_REVISION
from cluster.models import MaintenanceWindow, Node, Partition
from fairshare.selectors.standing import current_standing, current_tree
from fairshare.services.tree import changes_in_file
from live.revisions import bump
from people.services import enable_login
from scheduling.models import POLICY, Job
from scheduling.services.cycle.loop import Scheduler
from scheduling.services.site.nodes import import_nodes
from scheduling.services.site.shares import apply_share_changes
from sharewood.daemon import PERIODIC_CHORES, make_engines
from tests.site.transactions import RevisionGuard
from tests.support import text

NODES = """name,cpus,memory_mib,gpus,gpu_model,rack,labels
n1,32,65536,4,A100,r1,
n2,32,65536,4,A100,r2,fast
"""
SHARES = """
Account - science:Fairshare=3
Account - arts:Fairshare=1
User - boss
Parent - science
Account - bio:Fairshare=1
User - carol:Coordinator=science
Parent - bio
User - ann
Parent - arts
User - bob
"""


class InlineThread(Executor):
    """Makes each call at once, or when `finish` is called if it is paused."""

    def __init__(self):
        self.is_paused, self.queued = False, []

    def submit(self, call, *arguments):
        def make():
            try:
                result.set_result(call(*arguments))
            except Exception as error:
                result.set_exception(error)

        result = Future()
        self.queued.append(make)
        if not self.is_paused:
            self.finish()
        return result

    def finish(self):
        while self.queued:
            self.queued.pop(0)()


class Site:
    def __init__(self):
        self.now = datetime.now(UTC)
        self.searcher = InlineThread()
        self.restart()

    def restart(self, engines=make_engines, engine_thread=InlineThread):
        def make_executor(name):
            return self.searcher if name == "search" else engine_thread()

        self.scheduler = Scheduler(engines, PERIODIC_CHORES, make_executor, lambda: self.now)

    def engine(self, name):
        return self.scheduler.drivers[name].engine

    def run(self, seconds=0):
        """Moves the clock, and lets the scheduler settle."""
        self.now += timedelta(seconds=seconds)
        while self.scheduler.step():
            pass

    def add_nodes(self, csv):
        return import_nodes(text(csv))

    def set(self, row, **fields):
        """Changes a partition, named, or else the single row of a policy model."""
        row = Partition.objects.get(name=row) if isinstance(row, str) else row.current()
        vars(row).update(fields)
        row.save()
        bump(NODES_REVISION, POLICY)

    def close(self, *names, state="drained", reason=""):
        Node.objects.filter(name__in=names).update(state=state, reason=reason)
        bump(NODES_REVISION)

    def maintain(self, *names, starts_in_s=0, lasts_s=3600, reason="upgrade"):
        starts_at = self.now + timedelta(seconds=starts_in_s)
        window = MaintenanceWindow.objects.create(
            reason=reason, starts_at=starts_at, ends_at=starts_at + timedelta(seconds=lasts_s)
        )
        window.nodes.set(Node.objects.filter(name__in=names))
        bump(NODES_REVISION)

    def limit(self, name, **options):
        reply = self.client("boss").patch(
            f"/api/v1/associations/{self.key(name)}/", {"options": options}
        )
        assert reply.status_code == 200, reply.content

    def refusal(self, user, tasks=({"gpus": 1},), **fields):
        reply = self.client(user).post("/api/v1/jobs/", {"tasks": tasks, **fields})
        assert reply.status_code == 400, reply.content
        return reply.content.decode()

    def states(self, *keys):
        return [Job.objects.get(pk=key).state for key in keys]

    def seconds_until(self, text):
        return round((datetime.fromisoformat(text) - self.now).total_seconds(), 2)

    def add_shares(self, content):
        apply_share_changes(changes_in_file(text(content), current_standing()), actor=None)

    def client(self, name):
        client = APIClient()
        client.default_format = "json"
        client.force_login(
            enable_login(name=name, admin=name == "boss", can_run=False, password="")
        )
        return client

    def submit(self, user, tasks=({"gpus": 1},), **fields):
        reply = self.client(user).post("/api/v1/jobs/", {"tasks": tasks, **fields})
        assert reply.status_code == 201, reply.content
        return reply.json()["id"]

    def get(self, route):
        reply = self.client("boss").get(f"/api/v1/{route}")
        assert reply.status_code == 200, reply.content
        return reply.json()

    def job(self, key):
        return self.get(f"jobs/{key}/")

    def change(self, user, job, **changes):
        return self.client(user).patch(f"/api/v1/jobs/{job}/", changes)

    def key(self, name):
        tree = current_tree()
        return tree.accounts.get(name) or tree.users[name][0]

    def association(self, name):
        return self.get(f"associations/{self.key(name)}/")


@pytest.fixture
def revision_guard(db):
    """Fails the test if the product changes a subject without bumping its revision."""
    with connection.execute_wrapper(guard := RevisionGuard()):
        yield guard
    guard.end_transaction()
    assert sorted(set(guard.missed)) == []


@pytest.fixture
def empty_site(revision_guard, settings, tmp_path, monkeypatch):
    settings.HOME = tmp_path
    site = Site()
    monkeypatch.setattr(timezone, "now", lambda: site.now)
    return site


@pytest.fixture
def site(empty_site):
    empty_site.add_nodes(NODES)
    empty_site.add_shares(SHARES)
    return empty_site
