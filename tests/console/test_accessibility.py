"""The keyboard alone, a screen reader's needs, both themes, and a phone's width."""

import pytest
from harness import Scratch
from playwright.sync_api import expect

from .demo import SCREENS, Demo
from .readings import (
    DESKTOP,
    PHONE,
    axe_violations,
    button,
    enter,
    field,
    region,
    screen,
    sideways_scroll,
    status,
    tab_to,
)
from .turns import RISKY

# The demo is slow to make, so one worker makes it for all these tests.
pytestmark = pytest.mark.xdist_group("console demo")


@pytest.fixture(scope="module")
def demo():
    with Scratch() as scratch:
        yield Demo(scratch)


def test_every_screen_passes_axe_in_both_themes_and_fits_a_phone(demo, visit):
    page = visit(demo.local.link())
    faults = []
    for name, show in SCREENS.items():
        show(page, demo)
        for theme, size in (("light", DESKTOP), ("dark", PHONE)):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=theme)
            faults += [f"{name}, {theme}: {violation}" for violation in axe_violations(page)]
            if pixels := sideways_scroll(page):
                faults.append(f"{name} is {pixels} px wider than {size['width']}")
        page.set_viewport_size(DESKTOP)
    assert not faults, "\n".join(faults)


def test_the_keyboard_alone_finds_a_run_takes_it_over_and_approves(local, visit):
    local.run(RISKY, task="Clean up.")
    page = visit(local.link())
    press = page.keyboard.press
    expect(button(page, "Approve")).to_be_visible()
    press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Hand back")
    press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.keyboard.type("gr")
    expect(page.locator("[data-run]")).to_have_count(1)
    press("/")
    expect(field(page, "Search")).to_be_focused()
    tab_to(page, page.get_by_role("link", name="Clean up."))
    press("Enter")
    expect(region(page, "The step")).to_contain_text("Step 1")
    for key, mode in (
        ("k", "after step 1"),
        ("k", "the start"),
        ("j", "after step 1"),
        ("l", "As the run left it"),
    ):
        press(key)
        expect(region(page, "Terminal").get_by_role("heading")).to_contain_text(mode)

    press("t")
    expect(status(page, "Keyboard")).to_have_text("You have the keyboard")
    enter(page, "echo fjk-$((6*7))")
    expect(screen(page)).to_contain_text("fjk-42")
    tab_to(page, button(page, "Hand back"), "Shift+Tab")
    tab_to(page, page.get_by_label("Terminal input"))
    press("Control+]")
    expect(button(page, "Take over")).to_be_focused()

    expect(button(page, "Approve")).to_be_visible()
    tab_to(page, button(page, "Approve"), "Shift+Tab")
    press("Enter")
    expect(status(page, "State")).to_have_text("Completed")
    press("m")
    page.keyboard.type("Once more.")
    press("Control+Enter")
    expect(region(page, "Steps")).to_contain_text("The model was given a message")
