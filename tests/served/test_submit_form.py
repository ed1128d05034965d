"""The Submit form in a browser: its errors, batch scripts, and repeating a job."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.support import HOSTILE

SCRIPT = "#!/bin/sh\n#SBATCH --mem=300M --time=7 -J scripted -p local\ntrue"


def submitted(server, page):
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url(re.compile(r"/jobs/\d+/$"))
    return server.job(page.url.split("/")[-2])


def stored_recipe(server, job):
    return server.sql(f"SELECT stored_recipe FROM scheduling_job WHERE id = {job}")


def test_errors_wait_for_input_and_use_the_forms_labels_and_units(server, open_page):
    page = open_page("ann", "/submit/")
    verdict = page.locator("#verdict")
    page.get_by_label("Partition").select_option("local")
    page.get_by_label("GPUs each").fill("0")
    expect(verdict).to_have_text("Type a command to see when it would start.")
    expect(verdict).not_to_have_class(re.compile("bad"))

    page.get_by_role("button", name="Add a group").click()
    page.get_by_label("Memory (GiB)", exact=True).last.fill("1e12")
    expect(verdict).to_have_text(re.compile(r"^Memory \(GiB\) in group 2: It must be at most "))
    page.get_by_label("Memory (GiB)", exact=True).last.fill("1")
    page.get_by_label("Time limit").fill("0")
    expect(verdict).to_have_text("Time limit (min): It must be at least 0.017.")

    page.goto(f"/jobs/{server.submit('ann', [{'gpus': 1}], hold=True)}/")
    page.locator("#change").click()
    page.get_by_label("Memory (GiB)").fill("1e12")
    expect(page.locator("#change-verdict")).to_contain_text("Memory (GiB): It must be at most")


def test_what_a_script_sets_is_shown_and_locked_until_its_lines_go(server, open_page):
    page = open_page("ann", "/submit/")
    page.get_by_label("Partition").select_option("local")
    page.get_by_label("Cores each").fill("2")
    page.get_by_label("Time limit").fill("3")
    page.get_by_label("Command").fill(SCRIPT)
    for label, value in {"Cores each": "1", "Time limit": "7", "Name": "scripted"}.items():
        expect(page.get_by_label(label)).to_be_disabled()
        expect(page.get_by_label(label)).to_have_value(value)

    page.get_by_label("Command").fill("true")
    for label, value in {"Cores each": "2", "Time limit": "3", "Name": ""}.items():
        expect(page.get_by_label(label)).to_be_enabled()
        expect(page.get_by_label(label)).to_have_value(value)

    page.get_by_label("Command").fill(SCRIPT)
    job = submitted(server, page)
    assert (job["name"], job["time_limit_s"], job["tasks"][0]["memory_mib"]) == (
        "scripted",
        420,
        300,
    )

    page.goto(f"/submit/?again={job['id']}")
    page.get_by_label("Time limit").fill("9")
    assert submitted(server, page)["time_limit_s"] == 540
    page.goto(f"/submit/?again={job['id']}")
    page.get_by_label("Command").fill(SCRIPT.replace("=7", "=8"))
    assert submitted(server, page)["time_limit_s"] == 480


def test_the_newer_fields_are_sent_and_notices_only_when_they_differ(server, open_page):
    server.call("PATCH", "me/", {"notify": ["fail"]}, "ann")
    page = open_page("ann", "/submit/", timezone_id="Asia/Tokyo")
    page.locator("summary").click()
    page.get_by_label("Not on nodes").fill("n1")
    page.get_by_label("Not before").fill("2099-01-01T09:00")
    page.get_by_label("Requeues at limit").fill("2")
    expect(page.get_by_label("fails")).to_be_checked()
    page.get_by_label("ends").check()
    expect(page.locator("#warnings")).not_to_be_empty()
    page.get_by_label("ends").uncheck()
    with page.expect_request(lambda sent: "idempotency-key" in sent.headers) as usual:
        job = submitted(server, page)
    assert "notify" not in usual.value.post_data_json
    assert (job["tasks"][0]["excluded_nodes"], job["requeue_on_timeout"]) == (["n1"], 2)
    assert datetime.fromisoformat(job["begin"]) == datetime(2099, 1, 1, tzinfo=UTC)

    page.goto(f"/submit/?again={job['id']}")
    expect(page.get_by_label("Not before")).to_have_value("2099-01-01T09:00")
    page.get_by_label("fails").uncheck()
    assert (job["notify"], submitted(server, page)["notify"]) == (["fail"], [])


def test_a_repeat_keeps_whatever_the_form_cannot_show(server, open_page, tmp_path):
    awaited = server.submit("ann", [{"gpus": 1}], hold=True)
    group = {"role": "chief", "memory_mib": 333, "bandwidth": 2.5, "one_per_node": True}
    fields = {"arguments": ["echo", HOSTILE, " a\r\nb "], "environment": {"SEED": "1"}, "nice": 5}
    fields |= {"partition": "local", "time_limit_s": 61, "dependency": f"afterok:{awaited}"}
    old = server.submit("ann", [group], folder=str(tmp_path), **fields)
    page = open_page("ann", f"/submit/?again={old}")
    expect(page.locator("#again")).to_contain_text(f"This repeats job {old}.")
    expect(page.locator("#again")).to_contain_text(f"Waits for job {awaited}.")
    expect(page.locator("#arguments")).to_contain_text("echo")
    expect(page.locator("#verdict")).to_contain_text("Would wait")

    page.get_by_label("Cores each").fill("2")
    new, before = submitted(server, page), server.job(old)
    assert new["tasks"] == [before["tasks"][0] | {"cpus": 2}]
    assert all(new[name] == before[name] for name in ("time_limit_s", "nice", "dependencies"))
    assert stored_recipe(server, new["id"]) == stored_recipe(server, old)

    page.goto(f"/submit/?again={old}")
    page.get_by_label("After").fill("")
    page.get_by_label("Command").fill('echo "$SEED $#"')
    new = server.ended(submitted(server, page)["id"])
    assert server.call("GET", f"jobs/{new['id']}/log/").strip() == "1 0"


def test_a_repeat_can_redo_the_failed_elements_and_take_the_dependants(server, open_page):
    command = 'test "$SHAREWOOD_INDEX" != 2'
    array = server.submit("ann", [{}], partition="local", command=command, array="1-3")
    dependant = server.submit("ann", [{"gpus": 1}], dependency=f"afterok:{array}")
    assert server.ended(array)["tally"] == {"completed": 2, "failed": 1}
    page = open_page("ann", f"/submit/?again={array}")
    page.get_by_label("Only the elements that did not complete (1)").check()
    page.get_by_label("My jobs that wait for it wait for the new one (1)").check()
    new = submitted(server, page)
    assert new["array"] == "2"
    assert server.job(dependant)["dependencies"] == [f"afterok:{new['id']}"]
