"""The Shares page in several tabs and browsers, on a bad connection and on a phone."""

from playwright.sync_api import expect

from tests.served.test_share_editor import row, set_shares
from tests.support import eventually


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def add(page, kind, name, under):
    row(page, under).locator(".name").click()
    press(page, f"Add {kind}")
    page.keyboard.type(f"{name}\n")
    expect(row(page, name)).to_have_attribute("aria-selected", "true")


def second_tab(page):
    tab = page.context.new_page()
    tab.goto("/shares/")
    expect(row(tab, "bio")).to_be_visible()
    return tab


def test_two_browsers_and_two_tabs_of_one_edit_the_tree_at_once(server, open_page):
    first, carol = open_page("boss", "/shares/"), open_page("carol", "/shares/")
    second = second_tab(first)
    set_shares(first, "arts", 7)
    set_shares(second, "science", 9)
    add(second, "account", "geo", under="science")
    add(first, "user", "dee", under="geo")
    add(carol, "account", "geo", under="science")
    for tab in (first, second):
        expect(tab.locator("#changes li")).to_have_count(4)
    expect(first.locator("#warnings")).to_contain_text("“dee” is a new name")
    expect(carol.locator("#changes li")).to_have_count(1)

    carol.get_by_role("button", name="Apply").dblclick()

    expect(carol.locator("#details-title")).to_have_text("About geo")
    expect(carol.locator("#problem")).to_be_empty()
    expect(carol.get_by_role("button", name="Revert")).to_have_count(1)
    expect(first.locator("#changes")).to_contain_text("meanwhile: Add account geo")
    press(second, "Keep theirs")
    expect(first.locator("#changes li")).to_have_count(3)
    press(first, "Apply")
    expect(second.locator("#draft")).to_be_hidden()
    expect(first.locator("#details-title")).to_have_text("dee in geo")
    expect(row(carol, "dee")).to_be_visible()
    expect(carol.get_by_label("Shares of arts")).to_have_value("7")
    expect(carol.get_by_label("Shares of science")).to_have_value("9")


def test_apply_takes_only_what_the_page_showed_and_survives_a_lost_reply(server, open_page):
    page = open_page("boss", "/shares/")
    set_shares(page, "bio", 5)

    def after_an_unseen_edit(route):
        [draft] = server.call("GET", "drafts/")["results"]
        removal = {"action": "remove", "id": server.key("arts")}
        server.call("POST", f"drafts/{draft['id']}/edits/", removal)
        route.continue_()

    page.route("**/apply/", after_an_unseen_edit, times=1)
    press(page, "Apply")
    expect(page.locator("#problem")).to_contain_text("The draft has changed since you saw it")
    page.locator("#changes li", has_text="Remove user bob").get_by_role("button").click()
    expect(page.locator("#problem")).to_contain_text("Also undone: Remove account arts")

    page.route("**/apply/", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_label("Shares of arts").fill("4")
    press(page, "Apply")
    expect(page.locator("#problem")).to_contain_text("it went through")
    assert server.call("GET", "share-edits/")["results"][-1]["size"] == 2

    oldest = page.locator("#edits li").last
    expect(oldest).not_to_contain_text("Add user bob")
    oldest.get_by_role("button", name="more").click()
    expect(oldest).to_contain_text("Add user bob")


def test_the_form_sends_only_what_was_changed_in_it(server, open_page):
    bio = f"associations/{server.key('bio')}/"
    page = open_page("boss", f"/shares/?pick={server.key('bio')}")
    expect(row(page, "bio")).to_be_visible()
    press(page, "Edit")
    page.get_by_label("Description").fill("Life")
    page.get_by_label("Coordinators").fill("ann bob")
    server.call("PATCH", bio, {"options": {"MaxJobs": "3"}})
    press(page, "Add to draft")
    press(page, "Apply")
    expect(page.locator("#facts")).to_contain_text("ann, bob")
    assert server.call("GET", bio)["options"] == {"MaxJobs": "3"}

    job = server.submit("ann", [{"gpus": 3}], duration_s=900)
    eventually(lambda: server.job(job)["state"] == "running")
    waiting = server.submit("ann", [{"gpus": 4, "count": 2}])
    press(page, "Edit")
    page.get_by_label("Limits and QOS").fill("GrpTRES=gres/gpu=4\nGrpTRES=cpu=64")
    server.call("PATCH", bio, {"options": {"MaxJobs": "2"}})
    press(page, "Add to draft")
    expect(page.locator("dialog .notice")).to_contain_text("changed the limits to “MaxJobs=2”")
    press(page, "Add to draft")
    expect(page.locator("#preview-stranded")).to_contain_text(f"allows 4 GPUs: job {waiting}")
    press(page, "Apply")

    limits = open_page("ann", "/shares/").locator("#limits")
    expect(limits).to_contain_text("3 of 4 GPUs")
    expect(limits).to_contain_text("of 64 cores")
    server.call("POST", f"jobs/{job}/cancel/")
    expect(limits).to_contain_text("0 of 4 GPUs")


def test_a_user_chooses_their_default_account(server, open_page):
    server.import_text("shares", "Parent - arts\nUser - ann")
    page = open_page("ann", "/shares/")
    row(page, "ann").filter(has_not_text="default").locator(".name").click()
    press(page, "Make it arts now")
    expect(page.locator("#facts dd")).to_have_text("arts")
    assert server.job(server.submit("ann", [{"gpus": 1}]))["account"] == "arts"


def test_a_phone_shows_ranks_the_ends_of_names_and_apply(server, open_page):
    name = "computational-molecular-biology-and-genomics-group-north"
    server.import_text("shares", f"Parent - bio\nAccount - {name}")
    page = open_page("boss", "/shares/")
    page.set_viewport_size({"width": 375, "height": 700})
    set_shares(page, "bio", 5)
    for part in (row(page, "ann").locator(".place"), row(page, name).locator(".end")):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_role("button", name="Apply")).to_be_in_viewport(ratio=0.99)
