"""Finding one's way in the report of 300 steps of 120 lines each."""

import re
from itertools import count

import pytest

from .readings import PHONE, broken_numbers, heights, is_on_screen, page_width, tabs_to, texts, totals
from .turns import costing, typing

STEPS = 300
RETRIED = 20
FAILING = 137
# Of three steps that share a bar, it is neither the first nor the last.
SLOW = 212
FAILURE = "seq 119; ls no-such-file"

# The run is slow to make, so one worker makes it for all these tests.
pytestmark = pytest.mark.xdist_group("long run")


def export_long_run(scratch):
    calls = count(1)

    def answer(request):
        if "<steps>" in request.shown:
            return "The story so far."
        call = next(calls)
        if call == RETRIED:
            return costing("Half", 7000, 0, 77, finish="abort")
        step = call - (call > RETRIED)
        return typing({FAILING: FAILURE, SLOW: "sleep 3; seq 120"}.get(step, f"seq {step} {step + 119}"))

    flags = ["--max-steps", STEPS, "--context-window", 16000]
    run = scratch.start_run(scratch.model(answer), *flags).wait(240).expect("incomplete", "max_steps")
    file = scratch.work / "long.html"
    scratch.deckhand("export", run["run_id"], "--format", "html", "--output", file).ok()
    return run, file


@pytest.fixture(scope="module")
def long_run(shared):
    return export_long_run(shared)


@pytest.fixture
def page(long_run, visit):
    return visit(long_run[1])


def test_the_failed_step_is_listed_and_marked_and_its_error_is_in_sight(page):
    assert texts(page, "#failed :is(b, code, .badge)") == [f"Step {FAILING}", FAILURE, "Exit code 2"]
    assert texts(page, ".step.bad h3") == [f"Step {FAILING}"]

    page.click("#failed a")
    assert is_on_screen(page, f"#step-{FAILING} h3")
    assert "No such file" in page.inner_text(":target .output > :last-child")
    assert is_on_screen(page, ":target .output > :last-child")


def test_the_tallest_bar_and_the_list_both_lead_to_the_slowest_step(page):
    assert texts(page, "#slowest b")[0] == f"Step {SLOW}"
    assert sum(heights(page, "Time by step", SLOW).values()) == pytest.approx(1, abs=0.02)

    page.click(f'svg[aria-label="Time by step"] a[href="#step-{SLOW}"]')
    assert texts(page, ":target .command .text") == ["sleep 3; seq 120"]


def test_the_charts_add_up_to_the_totals_with_compactions_and_retries(long_run, page):
    run, _ = long_run
    keys = (key.split() for key in texts(page, "figure:last-child .key"))
    tokens = {name: int(amount.replace(",", "")) for name, amount in keys}
    assert tokens["retries"] == 7077 and tokens["compaction"] > 0
    assert sum(tokens.values()) == run["prompt_tokens"] + run["completion_tokens"]
    assert totals(page)["Tokens"] == f"{sum(tokens.values()):,}"

    units = {"ms": 0.001, "s": 1, "min": 60}
    times = " ".join(texts(page, "figure:first-child .key"))
    seconds = sum(float(amount) * units[unit] for amount, unit in re.findall(r"([\d.]+) (\w+)", times))
    rounding = 0.2 if run["active_seconds"] < 60 else 1.2
    assert "compaction" in times and seconds == pytest.approx(run["active_seconds"], abs=rounding)

    assert "7,077 tokens in retries" in page.inner_text(f"#step-{RETRIED} header")
    summaries = texts(page, 'aside:has-text("Compaction") .text')
    assert summaries and all(summary.endswith("The story so far.") for summary in summaries)


def test_the_keyboard_reaches_the_first_step_and_the_index_in_a_few_keys(page):
    assert tabs_to(page, "#step-1 a") <= 13

    page.focus(".bar a[href='#index']")
    page.keyboard.press("Enter")
    assert is_on_screen(page, "#index a")
    assert texts(page, "#index b") == [f"Step {number}" for number in range(1, STEPS + 1)]
    assert texts(page, "#index a:has(.badge) b") == [f"Step {FAILING}"]
    assert tabs_to(page, "#index a[href='#step-2']") <= 3
    page.keyboard.press("Enter")
    assert is_on_screen(page, "#step-2 h3")


def test_output_expands_and_never_takes_the_wheel(page):
    output = page.locator("#step-1 .output")
    assert "60" not in output.inner_text().splitlines()
    output.locator("summary").press("Enter")
    numbers = [line for line in output.inner_text().splitlines() if line.isdigit()]
    assert numbers == [str(number) for number in range(1, 121)]

    output.hover()
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    page.wait_for_function("before => scrollY > before", arg=before)
    scrolls = "element => /auto|scroll/.test(getComputedStyle(element).overflow)"
    assert page.evaluate(f"[...document.querySelectorAll('main *')].filter({scrolls}).length") == 0


def test_it_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    page.click(".index summary")
    assert (broken_numbers(page), page_width(page)) == ([], PHONE["width"])
