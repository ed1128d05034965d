"""A real server on a throwaway site, and Chromium logged in to it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

SET_PASSWORD = """
from sharewood.bootstrap import open_site
open_site()
from people.services import enable_login
enable_login(name="bench", admin=True, can_run=False, password="bench")
"""


@contextmanager
def served(*imports: tuple[str, Path]) -> Iterator[tuple[subprocess.Popen[str], Page]]:
    command = [sys.executable, "-m", "sharewood"]
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        environment = {**os.environ, "SHAREWOOD_HOME": home}
        for kind, path in imports:
            subprocess.run([*command, "import", kind, str(path)], env=environment, check=True)
        subprocess.run([sys.executable, "-c", SET_PASSWORD], env=environment, check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        arguments = [*command, "serve", "--port", "0"]
        with subprocess.Popen(
            arguments, env=environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = re.findall(r"http://\S+", server.stdout.readline())[0]
                page = browser.new_page(base_url=url, viewport={"width": 1440, "height": 900})
                page.goto("/login/")
                page.get_by_label("Name").fill("bench")
                page.get_by_label("Password").fill("bench")
                page.get_by_role("button").click()
                yield server, page
            finally:
                server.terminate()
