import shutil
from collections.abc import Callable, Iterator

import pytest
from harness import PATIENCE_SECONDS, Scratch
from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright
from postgres import Postgres

from .readings import DESKTOP
from .services import Local, Team

# Chromium would start two more renderers for each window, which doubles what a short test costs.
FRUGAL = [
    "--disable-gpu",
    "--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    # This flag replaces Playwright's own, which has these.
    "HttpsUpgrades,MediaRouter,OptimizationHints,PaintHolding,RenderDocument,Translate",
]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine


@pytest.fixture
def local(scratch: Scratch) -> Local:
    return Local(scratch)


@pytest.fixture(scope="session")
def team() -> Iterator[Team]:
    with Postgres() as postgres, Scratch() as machine:
        yield Team(machine, postgres.new_database())


# Not for the session: while Playwright is up, no other test in this process can run an event loop.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "these tests need Debian's chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FRUGAL)


@pytest.fixture
def visit(browser: Browser) -> Iterator[Callable[..., Page]]:
    """Opens a link as a new person. The test fails if a page leaves its origin or complains."""
    contexts, complaints = [], []

    def on_message(message: ConsoleMessage) -> None:
        # The browser also logs each call that fails, as they do when a test stops the service.
        if not message.text.startswith("Failed to load resource"):
            complaints.append(message.text)

    def open_link(link: str, **options: object) -> Page:
        origin = "/".join(link.split("/")[:3]) + "/"
        context = browser.new_context(**{"viewport": DESKTOP, "reduced_motion": "reduce", **options})
        contexts.append(context)
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("console", on_message)
        context.on("weberror", lambda failure: complaints.append(failure.error))
        context.on(
            "request",
            lambda request: (
                request.url.startswith((origin, f"blob:{origin}")) or complaints.append(request.url)
            ),
        )
        page = context.new_page()
        page.goto(link)
        return page

    yield open_link
    for context in contexts:
        context.close()
    assert not complaints
