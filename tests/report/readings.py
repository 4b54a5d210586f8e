"""What a reader sees of a page."""

from playwright.sync_api import Page

PHONE = {"width": 360, "height": 700}


def texts(page: Page, selector: str) -> list[str]:
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def totals(page: Page, within: str = "main") -> dict[str, str]:
    return dict(zip(texts(page, f"{within} .totals dt"), texts(page, f"{within} .value"), strict=True))


def heights(page: Page, chart: str, step: int) -> dict[str, float]:
    """The parts of one bar by name, each as a share of the chart's height on the screen."""
    parts = page.locator(f'svg[aria-label="{chart}"] a[href="#step-{step}"] rect')
    found = dict(
        parts.evaluate_all("all => all.map(r => [r.classList[0], r.getBoundingClientRect().height])")
    )
    whole = found.pop("slot")
    assert whole > 50
    return {name: height / whole for name, height in found.items()}


def is_on_screen(page: Page, selector: str) -> bool:
    """Whether it is in the window, with nothing over it."""
    return page.locator(selector).first.evaluate(
        """element => {
            const box = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(box.left + box.width / 2, box.top + 8));
        }"""
    )


def tabs_to(page: Page, selector: str, most: int = 30) -> int:
    """Presses Tab until the focus is there, and says how often."""
    for presses in range(1, most + 1):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return presses
    raise AssertionError(f"{most} Tabs do not reach {selector}")


def broken_numbers(page: Page) -> list[str]:
    """The figures that run over two lines, or out of their card."""
    return page.locator(".value, .totals .number, .key").evaluate_all(
        """all => all.filter(element => {
            const range = document.createRange();
            range.selectNodeContents(element.lastChild);
            const lines = range.getClientRects();
            const card = element.closest('.card').getBoundingClientRect();
            return lines.length > 1 || lines[0].right > card.right;
        }).map(element => element.textContent)"""
    )


def page_width(page: Page) -> int:
    return page.evaluate("document.documentElement.scrollWidth")
