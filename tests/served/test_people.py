"""Logging in, the Account page and the admin's pages for people, in a browser."""

import requests
from playwright.sync_api import expect

from tests.served.conftest import PASSWORD
from tests.served.test_deployment import provider  # noqa: F401
from tests.support import on_each_database

USERS = "/admin/people/user/"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Log in")


def open_user(page, name):
    page.goto(USERS)
    page.locator("#result_list").get_by_role("link", name=name, exact=True).click()


def test_reloading_the_account_page_repeats_nothing(server, open_page):
    page = open_page("ann", "/account/")

    press(page, "Make a token for 365 days")
    expect(page.locator("#new-token")).to_be_visible()
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("#new-token")).to_have_count(0)

    page.locator("[name=old_password]").fill(PASSWORD)
    for field in page.locator("[name^=new_password]").all():
        field.fill("battery staple")
    press(page, "Change the password")
    expect(page.get_by_text("Your API tokens still work")).to_be_visible()
    page.reload()
    expect(page.locator("main")).not_to_contain_text("incorrectly")


def test_logging_in_from_several_tabs_leads_on(server, browser):
    with browser.new_context(base_url=server.url) as context:
        first, same, other = tabs = [context.new_page() for _ in range(3)]
        for tab in tabs:
            tab.goto("/queue/")

        for tab in (first, same):
            log_in(tab, "ann")
            expect(tab).to_have_url("/queue/")
        log_in(other, "carol")

        expect(other.get_by_text("has since logged in as ann")).to_be_visible()
        other.get_by_role("link", name="Open the page again").click()
        log_in(other, "carol")
        expect(other).to_have_url("/queue/")


@on_each_database
def test_a_login_is_added_refused_renamed_and_deleted(server, open_page):
    page = open_page("boss", "/")
    page.goto(f"{USERS}add/")
    page.locator("#id_username").fill("Ann")
    page.get_by_label("Disabled").check()
    press(page, "Save")
    expect(page.get_by_text("differs only in case")).to_be_visible()
    expect(page.locator("#id_username")).to_have_value("Ann")
    page.locator("#id_username").fill("Dee")
    press(page, "Save")
    page.get_by_label("New name").fill("dee")
    press(page, "Save")
    expect(page.locator("#result_list")).to_contain_text("dee")
    server.command("adduser", "eve")
    draft = f"drafts/{server.call('POST', 'drafts/')['id']}/"
    server.call("POST", f"{draft}edits/", {"action": "remove", "id": server.key("eve")})
    server.call("POST", f"{draft}apply/")

    for name in ("dee", "eve"):
        open_user(page, name)
        page.get_by_role("link", name="Delete", exact=True).click()
        press(page, "Yes, delete")
        expect(page.get_by_text(f"“{name}” was deleted")).to_be_visible()
    open_user(page, "ann")
    page.get_by_role("link", name="Delete", exact=True).click()
    press(page, "Remove their access")

    expect(page.get_by_text("Access removed: 1.")).to_be_visible()
    expect(page.locator("#result_list tbody th")).to_have_text(["ann", "bob", "boss", "carol"])


def test_a_form_left_open_gives_back_no_right_even_after_a_refusal(server, open_page):
    stale = open_page("boss", "/")
    fresh = stale.context.new_page()
    for page in (stale, fresh):
        open_user(page, "ann")
    fresh.get_by_label("May run commands").uncheck()
    press(fresh, "Save")
    expect(fresh).to_have_url(USERS)

    stale.get_by_label("First name").fill("Annabel")
    stale.get_by_label("Unix account").fill("no-such-account")
    press(stale, "Save")
    expect(stale.get_by_text("There is no Unix account")).to_be_visible()
    stale.get_by_label("Unix account").fill("")
    press(stale, "Save")

    expect(stale).to_have_url(USERS)
    assert server.sql("SELECT first_name, can_run FROM people_user WHERE username = 'ann'") == [
        ("Annabel", False)
    ]


def test_an_admin_revokes_a_token_and_the_audit_log_says_so(server, open_page):
    page = open_page("boss", "/")
    page.goto("/admin/knox/authtoken/?q=ann")
    page.locator("#result_list tbody a").click()
    page.get_by_role("link", name="Delete", exact=True).click()
    press(page, "Yes, I’m sure")

    expect(page.get_by_text("was deleted")).to_be_visible()
    headers = {"Authorization": f"Token {server.tokens['ann']}"}
    assert requests.get(f"{server.url}/api/v1/me/", headers=headers).status_code == 401
    page.goto("/admin/people/auditentry/")
    expect(page.locator("#result_list")).to_contain_text(
        f"Revoked token {server.tokens['ann'][:15]} of ann."
    )


def test_an_address_names_a_login_only_once_it_is_verified(provider, unstarted):  # noqa: F811
    unstarted.environment["SHAREWOOD_OIDC_NAME_CLAIM"] = "email"
    unstarted.start()

    def reply(subject, address, is_verified):
        return provider(subject, "", email=address, email_verified=is_verified)

    for is_verified in (False, "false", "False", "0", "", None):
        assert "has not verified" in reply("1", "dee@example.edu", is_verified).text
    assert reply("1", "dee@example.edu", True).json()["name"] == "dee@example.edu"
    assert reply("2", "eve@example.edu", "true").json()["name"] == "eve@example.edu"
    assert "differs only in case" in reply("3", "Dee@example.edu", True).text
