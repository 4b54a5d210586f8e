"""Makes the README's picture: the console on a real run, in a sandbox, whose replies are scripted.

    PYTHONPATH=tests:tests/support .venv/bin/python -m console.picture docs/images/console.png

The page prefers the font Inter, which Debian has as fonts-inter.
"""

import shutil
import sys
from pathlib import Path

from harness import Scratch
from playwright.sync_api import Browser, expect, sync_playwright

from .demo import LAST_WORDS, begin_the_fix, in_a_box
from .readings import region
from .services import Local


def take(scratch: Scratch, browser: Browser, output: Path) -> None:
    local = Local(scratch)
    run_id = begin_the_fix(local, *in_a_box(scratch), "--columns", 130, "--rows", 32, delay=0.005)
    page = browser.new_context(viewport={"width": 1360, "height": 1040}, device_scale_factor=1.5).new_page()
    page.goto(local.link(f"/runs/{run_id}"))
    expect(region(page, "Now")).to_contain_text(LAST_WORDS, timeout=60_000)
    expect(region(page, "The step")).to_contain_text("Ran 2 tests")
    page.screenshot(path=output)


if __name__ == "__main__":
    with Scratch() as machine, sync_playwright() as playwright:
        take(machine, playwright.chromium.launch(executable_path=shutil.which("chromium")), Path(sys.argv[1]))
