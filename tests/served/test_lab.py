import re

import psutil
import requests
from playwright.sync_api import expect

from tests.support import HOSTILE, eventually

ENDLESS = {"workload": "generated", "jobs": 200_000, "variants": []}


def finished(server, **order):
    key = server.call("POST", "experiments/", order)["id"]
    return eventually(
        lambda: (run := server.call("GET", f"experiments/{key}/"))["state"] != "running" and run, 60
    )


def test_two_strategies_are_compared_and_one_is_adopted(server, open_page):
    page = open_page("boss", "/lab/")
    page.get_by_label("Workload").select_option("generated")
    page.get_by_label("Jobs", exact=True).fill("2500")
    page.get_by_label("Strategy").select_option("even")
    page.get_by_role("button", name="Run").click()

    expect(page.locator("progress")).to_have_attribute("value", re.compile(r"0\.0*[1-9]"))
    expect(page.locator(".notice.good")).to_contain_text("With “even”", timeout=60_000)
    expect(page.locator(".chart .main-svg .cartesianlayer")).to_have_count(4)
    expect(page.locator("#strategy")).to_have_text("bestfit")
    page.get_by_role("button", name="Adopt even").click()

    expect(page.locator("#strategy")).to_have_text("even")
    assert server.sql("SELECT summary FROM people_auditentry ORDER BY id DESC")[0] == (
        "Adopted from Lab run 1: even.",
    )


def test_a_run_can_be_cancelled_and_a_restart_interrupts_one(server):
    def start():
        key = server.call("POST", "experiments/", ENDLESS)["id"]
        worker = eventually(psutil.Process(server.process.pid).children)[0]
        eventually(lambda: worker.nice() == 19)
        return key, lambda: not worker.is_running() or worker.status() == "zombie"

    first, is_gone = start()
    server.call("POST", f"experiments/{first}/cancel/")
    eventually(is_gone)
    _, is_gone = start()
    server.process.kill()
    server.process.wait()
    eventually(is_gone)
    server.start()

    runs = server.call("GET", "experiments/")["results"]
    assert [run["state"] for run in runs] == ["cancelled", "interrupted"]


def test_a_share_draft_and_settings_are_tried_and_adopted_together(server):
    draft = server.call("POST", "drafts/")["id"]
    edit = {"action": "update", "id": server.key("arts"), "shares": 99}
    server.call("POST", f"drafts/{draft}/edits/", edit)
    variant = {"draft": draft, "half_life_s": "1-0", "age_weight": 7, "oversubscribe": "yes:2"}

    run = finished(server, workload="generated", jobs=200, load=3, variants=[variant])
    server.call("POST", f"experiments/{run['id']}/adopt/", {"variant": 1})

    before, after = (
        {own["name"]: own for own in one["accounts"]}["arts"] for one in run["results"]
    )
    assert after["wait_s"]["mean"] < before["wait_s"]["mean"]
    assert server.call("GET", f"associations/{server.key('arts')}/")["shares"] == 99
    assert server.sql("SELECT half_life_s FROM fairshare_sharepolicy") == [(86400,)]
    assert {own["oversubscribe"] for own in server.call("GET", "partitions/")["results"]} == {
        "YES:2"
    }


def test_an_upload_is_replayed_or_refused_with_its_cause(server, open_page):
    assert (
        finished(server, workload="queue", variants=[])["error"]
        == "That workload has no job to replay."
    )
    headers = {"Authorization": f"Token {server.tokens['boss']}"}
    form = {"workload": "file", "variants": "[]"}
    files = {"file": ("log.gz", b"plain")}
    reply = requests.post(f"{server.url}/api/v1/experiments/", form, files=files, headers=headers)
    assert reply.json() == {"file": ["log.gz: not a whole gzip file"]}

    page = open_page("boss", "/lab/")
    page.get_by_label("Workload").select_option("file")
    rows = f"user,group,submit_s,duration_s,gpus\ndee,{HOSTILE},0,60,1\ndee,geo,0,?,1\n".encode()
    page.locator("[name=file]").set_input_files(
        {"name": "log.csv", "mimeType": "text/csv", "buffer": rows}
    )
    page.get_by_role("button", name="Run").click()

    expect(page.locator(".notice.warn")).to_contain_text("Left out: 1 × such as line 3")
    expect(page.locator(".chart").nth(1)).to_contain_text(HOSTILE)
