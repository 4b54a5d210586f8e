import shutil
from collections.abc import Callable, Iterator

import pytest
from harness import Scratch
from playwright.sync_api import Browser, Page, sync_playwright


@pytest.fixture
def scratch() -> Iterator[Scratch]:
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
def report(scratch: Scratch, browser: Browser) -> Iterator[Callable[..., Page]]:
    """Exports a run to `report.html` and opens it. The test fails if a page fetches anything or complains."""
    file = scratch.work / "report.html"
    contexts, requests, complaints = [], set(), []

    def open_report(run: dict, **options: object) -> Page:
        scratch.deckhand("export", run["run_id"], "--format", "html", "--output", file).ok()
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(file.as_uri())
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert requests == {file.as_uri()} and not complaints
