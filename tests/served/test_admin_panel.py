"""Every page of the admin panel, used in a browser on a site with 1,213 nodes."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from tests.support import eventually

ALL_NODES = "gpu[0001-1211], n[1-2]"
NEXT_WEEK = [f"{datetime.now(UTC) + timedelta(days=days):%F}" for days in (7, 8)]


class Visit(NamedTuple):
    """A change to a form, a mistake in it with the words that refuse it, and a new row's fields."""

    change: dict[str, str]
    mistake: dict[str, str]
    refusal: str
    new: dict[str, str] | None = None


SETTINGS = {
    "This machine": Visit({"idle_after_s": "61"}, {"kept_cpus": "99999"}, "must give jobs some"),
    "Link to Slurm": Visit({"period_s": "21"}, {"period_s": "0"}, "greater than or equal to 1"),
    "Usage and decay": Visit({"period_s": "7"}, {"half_life_s": "5"}, "at least 60 seconds"),
    "Priority weights": Visit({"size": "12"}, {"max_age_s": "0"}, "greater than or equal to 1"),
    "Backfill and preemption": Visit({"max_waiting": "99"}, {"slice_s": "1"}, "or equal to 5"),
    "Placement strategy": Visit({"search_evaluations": "77"}, {"distance_rack": "9999"}, "shrink"),
    "Window and census": Visit({"strikes": "9"}, {"window": "0"}, "greater than or equal to 1"),
    "Pruning": Visit({"logs_days": "30"}, {"history_days": "0"}, "greater than or equal to 1"),
}
ROWS = {
    "Nodes": Visit(
        {"labels": "ssd"},
        {"partitions": "local"},
        "but partition local is local",
        {"name": "extra", "cpus": "8", "memory_mib": "64", "partitions": "batch", "new_gpus": "8"},
    ),
    "Partitions": Visit(
        {"members": "gpu[0002-1211], n[1-2]"},
        {"members": "gpu[0001-1212]"},
        "There is no node gpu1212.",
        {"name": "extra", "members": ALL_NODES},
    ),
    "Maintenance": Visit(
        {"nodes": "gpu[0002-1211]"},
        {"ends_at_0": "2020-01-01"},
        "in the past",
        {"reason": "extra", "nodes": ALL_NODES, "starts_at_1": "08:00", "ends_at_1": "08:00"}
        | dict(zip(("starts_at_0", "ends_at_0"), NEXT_WEEK, strict=True)),
    ),
    "QOS": Visit(
        {"priority": "5"},
        {"options": "Colour=red"},
        "not a limit",
        {"name": "extra", "options": "MaxJobs=3"},
    ),
    "Pin rules": Visit(
        {"roles": "ps"},
        {"label": " "},
        "required",
        {"name": "extra", "user": "ann", "label": "ssd"},
    ),
    "Users": Visit(
        {"first_name": "Eve"},
        {"username": "ann"},
        "already",
        {"username": "extra", "password1": "staple battery", "password2": "staple battery"},
    ),
}
# Rows within another's form: its page, their table with the rows that it began with, and the visit.
INLINES = [
    (
        "/admin/cluster/node/1/change/",
        ("cluster_gpu WHERE node_id = 1", 4),
        Visit({"gpus-4-model": "T4"}, {"gpus-4-index": "0"}, "duplicate", {"gpus-4-index": "9"}),
    ),
    (
        "/admin/scheduling/policy/1/change/",
        ("scheduling_partitionstrategy", 0),
        Visit(
            {"-1-0-strategy": "even"},
            {"-1-0-partition": "---------"},
            "required",
            {"-1-0-partition": "batch", "-1-0-strategy": "ga"},
        ),
    ),
]
RECORDS = [
    *("GPUs", "Accounts and shares", "Host classes", "Jobs", "Runs", "Allocations"),
    *("Disagreements", "Audit log"),
]


class Admin:
    def __init__(self, page):
        self.page, self.main = page, page.locator("main")

    def open(self, title):
        self.page.locator(".rail").get_by_role("link", name=title, exact=True).click()

    def follow(self, name):
        self.main.get_by_role("link", name=name).first.click()

    def press(self, name):
        with self.page.expect_navigation():
            self.main.get_by_role("button", name=name, exact=True).click()

    def field(self, name):
        return self.main.locator(f"[name='{name}']")

    def is_choice(self, name):
        return self.field(name).evaluate("field => field.tagName") == "SELECT"

    def fill(self, fields):
        for name, value in fields.items():
            if name == "user":
                self.main.locator(".field-user .select2-selection").click()
                self.page.get_by_role("option", name=value).click()
            elif self.is_choice(name):
                self.field(name).select_option(label=value)
            else:
                self.field(name).fill(value)

    def shows(self, fields):
        for name, value in fields.items():
            if self.is_choice(name):
                expect(self.field(name).locator("option:checked")).to_have_text(value)
            elif not name.startswith("password"):
                expect(self.field(name)).to_have_value(value)

    def says(self, words):
        expect(self.main.locator(".messagelist")).to_contain_text(words)

    def is_refused(self, fields, words):
        self.fill(fields)
        self.press("Save")
        expect(self.main.locator(".errorlist").first).to_contain_text(words)
        self.shows(fields)

    def saves(self, fields):
        self.fill(fields)
        self.press("Save")
        self.says("successfully")

    def act_on_all(self, action):
        self.main.locator("#action-toggle").check()
        if (rest := self.main.locator(".actions .question a")).count():
            rest.click()
        self.field("action").select_option(action)
        self.press("Go")

    def confirm_removal(self):
        with self.page.expect_navigation():
            self.main.get_by_role("button", name=re.compile("^(Yes|Retire)")).click()
        self.says(re.compile("[Dd]eleted|Retired"))


@pytest.fixture
def admin(server, open_page, tmp_path):
    """An admin who has just imported the nodes."""
    rows = "".join(f"gpu{n:04},32,65536,4,A100,r{n // 40}\n" for n in range(1, 1212))
    (file := tmp_path / "nodes.csv").write_text(f"name,cpus,memory_mib,gpus,gpu_model,rack\n{rows}")
    admin = Admin(open_page("boss", "/"))
    admin.open("Admin")
    admin.follow("Import nodes")
    admin.field("file").set_input_files(file)
    admin.press("Preview")
    expect(admin.main).to_contain_text("Add gpu[0001-0039]: cores 32")
    assert server.sql("SELECT count(*) FROM cluster_node WHERE engine = 'simulated'") == [(2,)]
    admin.press("Import")
    admin.says("1,211 added")
    return admin


def test_every_model_is_added_changed_refused_and_removed(server, admin):
    titles = admin.page.locator(".rail .group a").all_inner_texts()
    assert sorted(titles) == sorted([*SETTINGS, *ROWS, *RECORDS, "API tokens"])

    for title, visit in SETTINGS.items():
        admin.open(title)
        before = {name: admin.field(name).input_value() for name in visit.mistake}
        admin.is_refused(visit.change | visit.mistake, visit.refusal)
        admin.saves(before | visit.change)
        admin.shows(visit.change)

    for title, visit in ROWS.items():
        admin.open(title)
        admin.follow("Add")
        admin.is_refused(visit.new | visit.mistake, visit.refusal)
        admin.saves(visit.new)
        admin.open(title)
        if title == "Nodes":
            admin.field("q").fill("extra")
            admin.press("Search")
        admin.follow("extra")
        row = admin.page.url
        admin.saves(visit.change)
        admin.page.goto(row)
        admin.shows(visit.change)
        admin.follow(re.compile("^(Delete|Retire)$"))
        admin.confirm_removal()
        expect(admin.main.locator("#result_list").get_by_text("extra")).to_have_count(0)

    for route, (table, rows), inline in INLINES:
        admin.page.goto(route)
        admin.main.locator(".add-row a").click()
        admin.is_refused(inline.new | inline.mistake, inline.refusal)
        for fields in (inline.new, inline.change):
            admin.saves(fields)
            admin.page.goto(route)
            admin.shows(fields)
        admin.main.locator(".has_original .delete input[type=checkbox]").last.check()
        admin.saves({})
        assert server.sql(f"SELECT count(*) FROM {table}") == [(rows,)]

    admin.open("API tokens")
    admin.main.locator("#result_list tr", has_text="carol").get_by_role("link").click()
    admin.follow("Delete")
    admin.confirm_removal()
    assert server.sql("SELECT count(*) FROM knox_authtoken") == [(2,)]


def test_all_nodes_are_drained_and_retired_and_their_records_stay(server, admin):
    admin.open("Admin")
    with admin.page.expect_navigation():
        admin.main.get_by_role("button", name=re.compile("^even")).click()
    expect(admin.main.get_by_role("button", pressed=True)).to_be_in_viewport()
    assert server.call("GET", "policy/")["strategy"] == "even"
    job = server.submit("ann", [{"gpus": 1, "nodes": ["n1"]}], duration_s=600)
    eventually(lambda: server.job(job)["state"] == "running")
    server.sql(
        "INSERT INTO scheduling_disagreement (at, node_id, node_name, gpus, is_alone, is_cleared)"
        " VALUES ('2026-01-01 00:00:00', 1, 'n1', '[0]', true, false)"
    )

    admin.page.goto("/admin/cluster/node/?engine__exact=simulated")
    admin.field("reason").fill("new drivers")
    admin.act_on_all("drain")
    admin.says(f"Drained {ALL_NODES}. new drivers")
    admin.says(f"Still running there: job {job}.")
    admin.act_on_all("retire_selected")
    expect(admin.main).to_contain_text(f"Nothing was retired. Still running on n1: job {job}.")

    admin.open("Jobs")
    admin.act_on_all("cancel")
    server.ended(job)
    admin.page.goto("/admin/cluster/node/?engine__exact=simulated")
    admin.act_on_all("retire_selected")
    expect(admin.main.get_by_role("heading")).to_have_text("Retire 1,213 nodes")
    for title in RECORDS:
        record = Admin(admin.page.context.new_page())
        record.page.goto("/admin/")
        record.open(title)
        assert record.page.request.get(f"{record.page.url}add/").status == 403
        record.main.locator("#result_list tbody th a").first.click()
        expect(record.main.get_by_role("heading", level=1)).to_contain_text("View")
        expect(record.main.locator("[name=_save], .deletelink")).to_have_count(0)
        record.page.close()
    admin.confirm_removal()
    admin.open("Partitions")
    admin.follow("batch")
    admin.follow("Retire")
    admin.confirm_removal()

    admin.open("Disagreements")
    admin.act_on_all("clear")
    admin.says("Cleared the disagreements of n1.")
    assert [node["engine"] for node in server.call("GET", "nodes/")["results"]] == ["local"]
    admin.page.goto(f"/jobs/{job}/")
    expect(admin.main).to_contain_text("n1")
