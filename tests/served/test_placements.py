from playwright.sync_api import expect

from tests.support import eventually


def test_a_search_finds_an_idle_node_a_verified_job_and_a_reservation(server, open_page):
    columns = "name,cpus,memory_mib,gpus,gpu_model,driver,cpu_arch"
    server.import_text("nodes", f"{columns}\nv1,8,8,2,T4,570.1,x86_64\nv2,8,8,2,T4,570.1,x86_64\n")
    verified = server.submit("ann", [{"gpus": 1}], replicas=2, duration_s=900, time_limit_s=900)
    page = open_page("ann", "/placements/")
    expect(page.locator(".node i.held")).to_have_count(2)
    waiting = server.submit("ann", [{"gpus": 2, "nodes": ["v1"]}], time_limit_s=60)
    find, found = page.get_by_label("Find a job"), page.locator("#picked")

    find.fill("n2")
    expect(found).to_have_text("n2 up, with 32 of 32 cores and 4 of 4 GPUs free")
    find.fill(str(verified))
    expect(found.get_by_role("link")).to_have_count(2)
    find.fill(str(waiting))
    expect(found).to_have_text(f"Job {waiting} waits, with GPUs reserved on v1")
    page.locator(".node i.reserved").hover()
    expect(page.locator("#tooltip")).to_contain_text(f"Reserved for job {waiting}.")


def test_a_drained_node_says_why_in_a_large_cluster_and_fits_a_phone(unstarted, open_page):
    reason = "The fan is being replaced. " * 10
    unstarted.sql(
        f"UPDATE cluster_node SET state = 'drained', reason = '{reason}' WHERE name = 'n1'"
    )
    unstarted.start()
    page = open_page("ann", "/placements/")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".node.unavailable")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    unstarted.import_text(
        "nodes", "name,cpus,memory_mib,gpus\n" + "".join(f"x{n},8,8,1\n" for n in range(210))
    )
    eventually(lambda: page.locator(".map.dense").count())
    expect(page.locator("#closed")).to_contain_text("n1 (drained: The fan")
    page.locator(".node.unavailable i").first.hover()
    expect(page.locator("#tooltip")).to_contain_text("Drained: The fan")
