"""Live pages while some of their text is selected."""

from playwright.sync_api import expect


def select(page, selector):
    """In one step, as the page may swap the element between two."""
    page.evaluate("one => getSelection().selectAllChildren(document.querySelector(one))", selector)


def test_a_page_goes_on_changing_and_the_selection_stays(server, open_page):
    job = server.submit("ann", [{"gpus": 1}], name="older", duration_s=900)
    page = open_page("ann", "/queue/")
    select(page, f"#job-{job}")
    newer = server.submit("ann", [{"gpus": 1}], name="newer", duration_s=900)
    expect(page.locator("tbody a")).to_have_text(["newer", "older"])
    server.call("POST", f"jobs/{newer}/cancel/")
    expect(page.locator("tbody a")).to_have_text(["older"])
    assert page.evaluate("String(getSelection())") == "older"

    page.goto(f"/jobs/{job}/")
    expect(page.locator("#state")).to_have_text("running")
    select(page, ".stepper b")
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#state")).to_have_text("cancelled")
    expect(page.locator("#history")).to_contain_text("cancelled")
    expect(page.get_by_role("link", name="Submit again")).to_be_visible()
    assert page.evaluate("String(getSelection())") == "Submitted"
