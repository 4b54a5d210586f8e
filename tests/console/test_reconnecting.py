"""The page outlasts the service that it came from."""

from playwright.sync_api import expect
from scripted_model import DONE

from .readings import region, screen, status, step, take_over
from .turns import Held, typing

BEFORE = typing("echo before-$((6*7))")
AFTER = typing("echo after-$((6*7))")


def outlast_a_restart(page, service, held):
    expect(screen(page)).to_contain_text("before-42")
    take_over(page)
    service.process.kill()
    try:
        expect(status(page, "Connection")).to_have_text("Reconnecting…")
        expect(region(page, "Terminal")).to_contain_text("the connection to the service was lost.")
        expect(step(page, 1)).to_be_visible()
    finally:
        held.release()
        # Other tests share it.
        service.start()
    expect(status(page, "State")).to_have_text("Completed")
    expect(status(page, "Connection")).to_have_text("Connected")
    expect(screen(page)).to_contain_text("after-42")
    expect(page.locator("[data-step]")).to_have_count(5)
    assert screen(page).text_content().count("before-42") == 1


def test_a_restart_of_deckhand_ui_is_outlasted(local, visit):
    held = Held(AFTER)
    outlast_a_restart(visit(local.link(f"/runs/{local.begin(BEFORE, held)}")), local, held)


def test_a_restart_of_a_replica_is_outlasted(team, visit):
    held = Held(AFTER)
    outlast_a_restart(visit(team.front.link(f"/runs/{team.begin(BEFORE, held)}")), team.front, held)


def test_a_hidden_tab_gives_up_its_stream_and_catches_up_when_it_is_shown(local, visit):
    def set_hidden(is_hidden):
        # A headless browser never hides a tab.
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    held = Held(AFTER)
    page = visit(local.link(f"/runs/{local.begin(BEFORE, held, DONE)}"))
    expect(screen(page)).to_contain_text("before-42")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/FollowRun")):
        set_hidden(True)
    held.release()
    local.driver.wait().expect("completed")
    set_hidden(False)
    expect(screen(page)).to_contain_text("after-42")
    expect(status(page, "State")).to_have_text("Completed")
