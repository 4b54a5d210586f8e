"""The parts of the console's pages, found as a person or a screen reader finds them."""

from harness import REPOSITORY
from playwright.sync_api import Locator, Page, expect

DESKTOP = {"width": 1440, "height": 900}
PHONE = {"width": 360, "height": 740}
AXE = REPOSITORY / "console/node_modules/axe-core/axe.min.js"


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def status(page: Page, name: str) -> Locator:
    return page.get_by_role("status", name=name, exact=True)


def field(page: Page, label: str) -> Locator:
    return page.get_by_label(label, exact=True)


def screen(page: Page) -> Locator:
    return page.locator(".xterm-rows")


def step(page: Page, number: int) -> Locator:
    return page.locator(f'[data-step="{number}"]')


def need(page: Page, run_id: str) -> Locator:
    return page.locator(f'[data-need="{run_id}"]')


def take_over(page: Page) -> None:
    button(page, "Take over").click()
    expect(status(page, "Keyboard")).to_have_text("You have the keyboard")


def enter(page: Page, line: str) -> None:
    page.keyboard.type(f"{line}\n")


def tab_to(page: Page, target: Locator, key: str = "Tab") -> None:
    for _ in range(60):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"{key} does not reach {target}")


def axe_violations(page: Page) -> list[str]:
    if not page.evaluate("'axe' in window"):
        assert AXE.exists(), "these tests need `npm ci` in console/"
        page.evaluate(AXE.read_text())
    found = page.evaluate(
        "axe.run({preload: false, resultTypes: ['violations']}).then(all => all.violations)"
    )
    return [
        f"{rule['id']}: {node['html']}: {node['failureSummary']}" for rule in found for node in rule["nodes"]
    ]


def sideways_scroll(page: Page) -> int:
    """In pixels, of the page or of its dialog."""
    boxes = page.locator("html, dialog")
    return max(boxes.evaluate_all("boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"))
