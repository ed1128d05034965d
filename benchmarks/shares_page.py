"""How long Shares takes to open, and a preview to answer, with 50,000 associations."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from benchmarks.fair_tree import three_levels
from benchmarks.served import served
from cluster.formats.table import write_table

REPEATS = 7


def write_tree(path: Path) -> None:
    tree, usage = three_levels(50_000)
    rows = [
        (
            tree.account_of(key),
            entry.name * entry.is_user,
            tree.account_of(entry.parent),
            entry.shares,
            own,
        )
        for (key, entry), own in zip(tree.entries.items(), usage, strict=True)
        if entry.parent
    ]
    path.write_text(write_table(["account", "user", "parent", "shares", "usage"], rows))


def until(page: Page, condition: str) -> None:
    page.wait_for_function(f"() => {condition}", polling=10)


def report(
    what: str, page: Page, prepare: Callable[[], object], run: Callable[[int], None]
) -> None:
    times = []
    for repeat in range(REPEATS):
        prepare()
        page.wait_for_timeout(3000)
        began = time.perf_counter()
        run(repeat)
        times.append(time.perf_counter() - began)
    print(f"{what}: median {median(times):.2f} s, slowest {max(times):.2f} s")


def measure(page: Page) -> None:
    def open_shares(repeat: int) -> None:
        page.goto("/shares/", wait_until="commit")
        until(page, "document.querySelector('#entry-2 .level')?.textContent")

    def preview(repeat: int) -> None:
        page.keyboard.press("Enter")
        until(page, f"document.querySelector('#changes').textContent.includes('→ {5000 + repeat}')")
        until(page, "document.querySelector('#preview-ranks')")

    values = iter(range(5000, 5000 + REPEATS))
    report("Shares opens, with ranks", page, lambda: page.goto("/submit/"), open_shares)
    shares = page.locator("#entry-2 input")
    report("From Enter to the preview", page, lambda: shares.fill(str(next(values))), preview)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_tree(Path(folder, "tree.csv"))
        with served(("shares", Path(folder, "tree.csv"))) as (_, page):
            measure(page)
