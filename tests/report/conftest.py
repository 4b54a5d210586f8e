import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from harness import Scratch
from playwright.sync_api import Browser, Page, sync_playwright


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine


@pytest.fixture(scope="module")
def shared() -> Iterator[Scratch]:
    """For the pages that several tests read."""
    with Scratch() as machine:
        yield machine


# Not for the session: while Playwright is up, no other test in this process can run an event loop.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "these tests need Debian's chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser: Browser) -> Iterator[Callable[..., Page]]:
    """Opens a file. The test fails if a page fetches anything or complains."""
    contexts, opened, requests, complaints = [], set(), set(), []

    def open_file(file: Path, **options: object) -> Page:
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        opened.add(file.as_uri())
        page.goto(file.as_uri())
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert requests == opened and not complaints


@pytest.fixture
def report(scratch: Scratch, visit: Callable[..., Page]) -> Callable[..., Page]:
    """Exports a run to `report.html` and opens it."""

    def open_report(run: dict, **options: object) -> Page:
        file = scratch.work / "report.html"
        scratch.deckhand("export", run["run_id"], "--format", "html", "--output", file).ok()
        return visit(file, **options)

    return open_report
