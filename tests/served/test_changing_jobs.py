"""Changing jobs in a browser, and a real job that is given more time."""

import time

from playwright.sync_api import expect

from tests.support import eventually


def test_an_extended_job_completes_although_the_server_is_killed_at_once(server, tmp_path):
    command = f"touch {tmp_path}/began; until [ -e {tmp_path}/gate ]; do sleep 0.1; done"
    job = server.submit("ann", [{}], command=command, time_limit_s=8)
    eventually((tmp_path / "began").exists)
    first_limit_passed = time.monotonic() + 9

    reply = server.call("PATCH", f"jobs/{job}/", {"time_limit_s": 600}, "ann")
    server.process.kill()
    assert reply["warnings"] == []

    time.sleep(first_limit_passed - time.monotonic())
    (tmp_path / "gate").touch()
    server.start()
    assert server.ended(job)["state"] == "completed"


def test_advice_is_taken_with_one_click_and_only_by_its_owner(server, open_page):
    server.submit("ann", [{"gpus": 3, "count": 2}], duration_s=900, time_limit_s=900)
    waiting = server.submit("ann", [{"gpus": 2}], time_limit_s=600, duration_s=600)
    other, page = (open_page(user, f"/jobs/{waiting}/") for user in ("carol", "ann"))
    expect(other.locator("#advice")).to_contain_text("With 1 GPU it would start now.")
    expect(other.locator("#advice button, #change")).to_have_count(0)
    expect(page.locator("#advice")).to_contain_text("Only its owner knows")
    page.get_by_role("button", name="Use 1 GPU").click()
    expect(page.locator("#state")).to_have_text("running")
    expect(page.locator("#history")).to_contain_text("Changed by ann: tasks")


def test_a_waiting_job_is_changed_and_an_admin_sees_whom_an_extension_delays(server, open_page):
    first = server.submit("ann", [{"gpus": 4, "count": 2}], duration_s=9000, time_limit_s=900)
    waiting = server.submit("carol", [{"gpus": 2}], time_limit_s=600, hold=True)
    page = open_page("boss", f"/jobs/{waiting}/")
    expect(page.locator("#advice")).to_have_text("It waits until it is released.")
    page.get_by_role("button", name="Release").click()
    page.locator("#change").click()
    page.get_by_label("GPUs each").fill("9")
    expect(page.locator("#change-verdict")).to_contain_text("the largest has 4")
    page.get_by_label("GPUs each").fill("0.5")
    page.locator("#save-change").click()
    expect(page.locator("#details")).to_contain_text("0.5 of one GPU")

    page.goto(f"/jobs/{first}/")
    page.locator("#change").click()
    page.get_by_role("button", name="Add an hour").click()
    expect(page.locator("#change-verdict")).to_contain_text(f"delay job {waiting} of carol by")
    assert server.job(first)["time_limit_s"] == 900
    page.get_by_role("button", name="Change anyway").click()
    expect(page.locator("#details")).to_contain_text("1 hour and 15 minutes")


def test_an_open_dialog_does_not_undo_a_change_made_meanwhile(server, open_page):
    job = server.submit("ann", [{"gpus": 3}], hold=True)
    page = open_page("ann", f"/jobs/{job}/")
    page.locator("#change").click()
    page.get_by_label("Cores each").fill("2")
    expect(page.locator("#change-verdict")).to_contain_text("Would wait")
    server.call("PATCH", f"jobs/{job}/", {"tasks": [{"gpus": 1}]})
    page.locator("#save-change").click()
    expect(page.locator("#change-verdict")).to_contain_text("changed meanwhile")
    expect(page.get_by_label("GPUs each")).to_have_value("1")
    assert server.job(job)["tasks"][0]["gpus"] == 1
