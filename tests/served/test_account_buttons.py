"""A second press of a button on the Account page makes nothing more."""

from playwright.sync_api import expect


def test_a_token_is_made_once_though_its_reply_is_lost_and_it_is_clicked_twice(server, open_page):
    page = open_page("ann", "/account/")
    button = page.get_by_role("button", name="Make a token")

    def lose_reply(route):
        route.fetch(max_redirects=0)
        # With no content, the browser stays on the page.
        route.fulfill(status=204)

    page.route("**/account/", lose_reply, times=1)
    with page.expect_response("**/account/"):
        button.click(no_wait_after=True)
    page.context.clear_cookies(name="sharewood_new_token")
    button.dblclick()

    server.tokens = {"ann": page.locator("#new-token").inner_text()}
    assert server.call("GET", "me/", user="ann")["name"] == "ann"
    expect(page.get_by_role("button", name="Revoke")).to_have_count(2)
    button.click()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(3)
