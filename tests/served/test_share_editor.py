from playwright.sync_api import expect

from tests.support import eventually


def row(page, name):
    return page.locator(".rows .entry").filter(
        has=page.get_by_label(f"Shares of {name}", exact=True)
    )


def set_shares(page, name, shares):
    page.get_by_label(f"Shares of {name}", exact=True).fill(str(shares))
    page.keyboard.press("Enter")
    expect(page.locator("#changes")).to_contain_text(f"→ {shares}")


def previewed(page, section):
    cells = [
        tr.locator("td").all_inner_texts() for tr in page.locator(f"#{section} tbody tr").all()
    ]
    return {name.split()[0]: after for name, _, after, _ in cells}


def test_a_draft_is_previewed_applied_as_shown_and_reverted(server, open_page):
    filler = server.submit("boss", [{"gpus": 4, "count": 2}], duration_s=900)
    eventually(lambda: server.job(filler)["state"] == "running")
    jobs = [server.submit(user, [{"gpus": 1}]) for user in ("carol", "ann")]
    page, watcher = open_page("boss", "/shares/"), open_page("ann", "/shares/")
    original = {"carol": "1", "ann": "2", "bob": "3"}

    def expect_ranks(ranks):
        for name, rank in ranks.items():
            expect(row(watcher, name).locator(".place")).to_have_text(rank)

    row(page, "bio").locator(".name").drag_to(row(page, "arts"))
    expect(page.locator("#changes")).to_contain_text("Account bio: move to arts")
    set_shares(page, "arts", 96)
    expect(row(page, "arts").locator(".part")).to_have_text("96.0%")
    expect(page.locator("#preview-jobs h3")).to_have_text("2 waiting jobs would move")
    ranks, positions = previewed(page, "preview-ranks"), previewed(page, "preview-jobs")
    assert ranks == {"bob": "1", "carol": "3"}
    expect_ranks(original)

    page.get_by_role("button", name="Apply").click()

    expect_ranks(original | ranks)
    eventually(lambda: {str(job): str(server.job(job)["position"]) for job in jobs} == positions)
    expect(page.locator("#draft")).to_be_hidden()
    latest = page.locator("#edits li").first
    expect(latest).to_contain_text("by boss")

    latest.get_by_role("button", name="Revert").click()

    expect_ranks(original)
    expect(watcher.get_by_label("Shares of arts")).to_have_value("1")


def test_a_conflict_is_shown_and_a_coordinator_stays_below_their_account(server, open_page):
    admin, carol = open_page("boss", "/shares/"), open_page("carol", "/shares/")
    for name in ("science", "arts", "bob"):
        expect(carol.get_by_label(f"Shares of {name}")).to_be_disabled()
    row(carol, "ann").locator(".name").click()
    carol.keyboard.press("m")
    carol.get_by_label("Under account").fill("arts")
    carol.keyboard.press("Enter")
    expect(carol.locator("dialog .notice")).to_contain_text("not strictly below")
    carol.keyboard.press("Escape")

    set_shares(admin, "bio", 5)
    set_shares(carol, "bio", 8)
    carol.get_by_role("button", name="Apply").click()

    expect(admin.locator("#changes")).to_contain_text("meanwhile: Account bio: shares 1 → 8")
    expect(admin.get_by_role("button", name="Apply")).to_be_disabled()
    admin.get_by_role("button", name="Keep theirs").click()
    expect(admin.get_by_label("Shares of bio")).to_have_value("8")


def test_the_tree_is_edited_by_keyboard_and_by_upload(server, open_page):
    page = open_page("boss", f"/shares/?pick={server.key('arts')}")
    expect(row(page, "arts")).to_be_visible()
    page.get_by_role("button", name="Add account").click()
    page.keyboard.type("law\n")
    expect(row(page, "law")).to_have_attribute("aria-selected", "true")
    page.locator("#tree").press("F2")
    page.get_by_label("Name", exact=True).fill("music")
    page.keyboard.press("Enter")
    expect(row(page, "music")).to_be_visible()
    page.locator("#tree").press("ArrowUp")
    page.keyboard.press("Delete")
    expect(row(page, "bob")).to_have_count(0)
    file = {
        "name": "a.csv",
        "mimeType": "text/csv",
        "buffer": b"Account;User;Shares\nmusic;dee;4\n",
    }
    page.locator("#file").set_input_files(file)
    expect(row(page, "dee")).to_be_visible()
    page.reload()
    expect(page.locator("#changes li")).to_have_count(3)
    page.get_by_role("button", name="Apply").click()

    expect(page.locator("#draft")).to_be_hidden()
    exported = server.call("GET", "associations/export/")
    assert "Account - 'music':Fairshare=1\nParent - 'music'\nUser - 'dee':Fairshare=4" in exported
    assert "bob" not in exported


def test_a_user_learns_why_they_rank_where_they_do(server, open_page):
    page = open_page("ann", "/shares/")
    expect(page.locator("#why")).to_contain_text("ann is held back most within science")
    expect(page.locator("#why")).to_contain_text("would reach rank 1 in about")
    page.get_by_role("button", name="Compare").click()
    row(page, "bob").locator(".name").click()
    expect(page.locator("#why")).to_contain_text("Their paths part within root")
    page.get_by_label("Find an account or user").fill("bo")
    expect(page.locator(".rows .name")).to_have_count(4)


def test_a_coordinator_is_offered_no_edit_of_what_competes_outside_their_account(server, open_page):
    shares_of_bio = open_page("carol", "/shares/").get_by_label("Shares of bio")
    expect(shares_of_bio).to_be_enabled()

    server.call("PATCH", f"associations/{server.key('science')}/", {"shares": "parent"})

    expect(shares_of_bio).to_be_disabled()
    expect(shares_of_bio.page.get_by_label("Shares of ann")).to_be_enabled()
