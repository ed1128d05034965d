"""The real `sharewood` command in processes of its own, and Chromium to look at it."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import cache

import psycopg
import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

from scheduling.algorithms.jobs.lifecycle import ENDED
from tests.support import eventually, missing

PASSWORD = "correct horse"
SET_UP = """
from sharewood.bootstrap import open_site
open_site()
from cluster.formats.text import Source
from fairshare.selectors.standing import current_standing
from fairshare.services.tree import add_member, changes_in_file
from people.services import enable_login, issue_token
from scheduling.services.site.nodes import import_nodes
from scheduling.services.site.shares import apply_share_changes
def import_shares(text):
    apply_share_changes(changes_in_file(Source("shares", text), current_standing()), actor=None)
import_nodes(Source("nodes", {nodes!r}))
import_shares({shares!r})
for name in ("boss", "ann", "carol"):
    rights = dict(admin=name == "boss", can_run=name == "ann")
    user = enable_login(name=name, password={password!r}, **rights)
    add_member(user=user, account=None)
    print(name, issue_token(user=user))
import_shares({usage!r})
"""
ADD_ADMIN = """
from sharewood.bootstrap import open_site
open_site()
from fairshare.services.tree import add_member
from people.services import enable_login, issue_token
user = enable_login(name="{name}", password="{password}", admin=True, can_run=False)
add_member(user=user, account=None)
print(issue_token(user=user))
"""
DIVIDE = """
from sharewood.bootstrap import open_site
open_site()
from scheduling.services.site.machine import divide_this_machine
divide_this_machine({}, actor=None)
"""
NODES = "name,cpus,memory_mib,gpus,gpu_model,rack\nn1,32,65536,4,A100,r1\nn2,32,65536,4,A100,r2\n"
SHARES = """
Account - science:Fairshare=3
Account - arts:Fairshare=1
Parent - science
Account - bio
User - carol:Coordinator=science
Parent - bio
User - ann
Parent - arts
User - bob
"""
USAGE = (
    "account,user,shares,usage\nbio,ann,,6e6\narts,bob,,3e6\nscience,carol,,1e6\nroot,boss,,9e9\n"
)

expect.set_options(timeout=20_000)


class Server:
    def __init__(self, home, database_url=""):
        self.home, self.tokens, self.processes = home, None, []
        self.environment = {"DATABASE_URL": database_url}
        self.expects_tracebacks = False
        self.errors = home.parent / f"{home.name}.stderr"

    def python(self, *arguments):
        environment = {**os.environ, "SHAREWOOD_HOME": str(self.home), **self.environment}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        with self.errors.open("a") as errors:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.processes.append(process)
        return process

    def command(self, *arguments):
        process = self.python("-m", "sharewood", *arguments)
        output, _ = process.communicate()
        assert process.returncode == 0, self.errors.read_text()
        return output

    def import_text(self, kind, content):
        (self.home.parent / "import").write_text(content)
        self.command("import", kind, self.home.parent / "import")

    def sql(self, statement):
        if url := self.environment["DATABASE_URL"]:
            with psycopg.connect(url) as database:
                cursor = database.execute(statement)
                return cursor.fetchall() if cursor.description else []
        with (
            closing(sqlite3.connect(self.home / "sharewood.sqlite3", timeout=60)) as database,
            database,
        ):
            return database.execute(statement).fetchall()

    def set_up(self):
        script = SET_UP.format(nodes=NODES, shares=SHARES, usage=USAGE, password=PASSWORD)
        self.tokens = dict(line.split() for line in self.python("-c", script).stdout)

    def add_admin(self, name, password):
        token = self.python("-c", ADD_ADMIN.format(name=name, password=password)).communicate()[0]
        self.tokens = {**(self.tokens or {}), name: token.strip()}

    def divide(self, parts, gpus=0):
        sizes = f"parts={parts}, cpus=4, memory_mib=4096, gpus={gpus}, gpu_model='A100-SXM4'"
        assert self.python("-c", DIVIDE.format(sizes)).wait() == 0

    def start(self, *arguments, port=0, program=("-m", "sharewood")):
        self.process = self.python(*program, *(arguments or ["serve"]), "--port", port)
        announced = re.search(r"(http://\S+:(\d+))/", self.process.stdout.readline())
        assert announced, self.errors.read_text()
        self.url, self.port = announced.groups()

    def call(self, method, route, body=None, user="boss"):
        headers = {"Authorization": f"Token {self.tokens[user]}"}
        reply = requests.request(
            method, f"{self.url}/api/v1/{route}", json=body, headers=headers, timeout=60
        )
        assert reply.ok, reply.text
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.text

    @contextmanager
    def socket(self, user, *topics):
        headers = {"Authorization": f"Token {self.tokens[user]}"}
        with connect(f"ws://127.0.0.1:{self.port}/ws/v1/", additional_headers=headers) as opened:
            opened.send(json.dumps({"subscribe": topics}))
            yield opened

    def submit(self, user, tasks, **fields):
        return self.call("POST", "jobs/", {"tasks": tasks, **fields}, user)["id"]

    def job(self, key):
        return self.call("GET", f"jobs/{key}/")

    def ended(self, key):
        return eventually(lambda: (job := self.job(key))["state"] in ENDED and job, 60)

    def key(self, name):
        rows = self.call("GET", "associations/")["results"]
        return next(row["id"] for row in rows if (row["user"] or row["account"]) == name)

    def close(self):
        for process in self.processes:
            process.terminate()
            process.wait(30)
            process.stdout.close()
        assert self.expects_tracebacks or "Traceback" not in self.errors.read_text()


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, request):
    @cache
    def on(database):
        url = request.getfixturevalue("postgres").new_database() if database != "sqlite" else ""
        server = Server(tmp_path_factory.mktemp("prepared") / "home", url)
        server.set_up()
        server.close()
        return server

    return on


@pytest.fixture
def blank(tmp_path, database, request):
    url = request.getfixturevalue("postgres").new_database() if database != "sqlite" else ""
    server = Server(tmp_path / "home", url)
    yield server
    server.close()


@pytest.fixture
def unstarted(prepared, blank, database, request):
    original = prepared(database)
    shutil.copytree(original.home, blank.home, dirs_exist_ok=True)
    if url := original.environment["DATABASE_URL"]:
        blank.environment["DATABASE_URL"] = request.getfixturevalue("postgres").new_database(url)
    blank.tokens = original.tokens
    return blank


@pytest.fixture
def server(unstarted):
    unstarted.start()
    return unstarted


@pytest.fixture(scope="module")
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, blank):
    """Logs in, in a browser of its own. A script error or a breach of the CSP fails the test."""
    contexts, errors = [], []

    def open_page(user, path, password=PASSWORD, **more):
        contexts.append(
            browser.new_context(base_url=blank.url, viewport={"width": 1440, "height": 900}, **more)
        )
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "console", lambda line: "Content Security" in line.text and errors.append(line.text)
        )
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(path)
        page.get_by_label("Name").fill(user)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#connection")).to_have_text("live")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
