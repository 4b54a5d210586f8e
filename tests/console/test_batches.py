"""A batch's grid as it fills, and two batches compared."""

import json

from playwright.sync_api import expect
from scripted_model import DONE

from .readings import field, region, status
from .turns import Held

SECOND_ATTEMPT = 'test "$DECKHAND_ATTEMPT" = 2'


def start_batch(scratch, model, name, checks, *flags):
    tasks = [
        json.dumps({"id": task, "task": f"Do {task}.", "check": check}) for task, check in checks.items()
    ]
    (scratch.work / f"{name}.jsonl").write_text("\n".join(tasks))
    model_flags = ("--model", f"openai/{name}", "--base-url", model.url)
    return scratch.start("batch", f"{name}.jsonl", "--name", name, *model_flags, *flags)


def test_the_grid_fills_and_each_mark_leads_to_its_run(local, visit):
    page = visit(local.link("/batches"))
    expect(page.get_by_role("heading", name="No batches yet")).to_be_visible()
    held = Held(DONE)
    checks = {"easy": "true", "hard": SECOND_ATTEMPT}
    start_batch(
        local.scratch, local.scratch.model(held), "nightly", checks, "--attempts", 2, "--concurrency", 1
    )
    page.get_by_role("link", name="nightly").click()
    marks = page.locator("tbody .mark")
    expect(marks).to_have_text(["…", "·", "·", "·"])
    held.release()
    expect(marks).to_have_text(["✓", "✓", "✗", "✓"])
    rates = page.locator(".pass-at-k tr")
    expect(rates).to_contain_text(["pass@175.0%", "pass@2100.0%"])
    expect(rates.last).to_contain_text("34.2% to 100.0%")

    field(page, "Show").select_option("With a failure")
    expect(marks).to_have_text(["✗", "✓"])
    page.get_by_role("link", name="hard, attempt 1: failed").click()
    expect(status(page, "State")).to_contain_text("Check failed")
    page.get_by_role("link", name="its batch").click()
    expect(page.get_by_role("heading", name="nightly")).to_be_visible()


def test_two_batches_are_compared(local, visit):
    model = local.scratch.model(DONE)
    start_batch(local.scratch, model, "old", {"same": "true", "fixed": "false"}).wait()
    start_batch(local.scratch, model, "new", {"same": "true", "fixed": "true", "added": "true"}).wait()
    page = visit(local.link("/batches"))
    page.get_by_label("Compare old").check()
    page.get_by_label("Compare new").check()
    page.get_by_role("link", name="Compare").click()
    comparison = region(page, "Comparison of pass rates")
    expect(comparison).to_contain_text("B's pass rate is 50.0 points higher than A's. That could be chance.")
    expect(comparison).to_contain_text("fixed0.0%100.0%+100.0")
    expect(page.get_by_role("row", name="added")).to_contain_text("not in this batch")
    field(page, "Show").select_option("That differ")
    expect(region(page, "Tasks").get_by_role("rowheader")).to_have_text(["fixed"])
    field(page, "Compare with").select_option("")
    expect(comparison).to_have_count(0)


def test_a_large_grid_is_paged_and_searched(local, visit):
    checks = {f"task-{number:04}": "true" for number in range(150)}
    start_batch(local.scratch, local.scratch.model(Held(DONE)), "large", checks, "--concurrency", 1)
    page = visit(local.link("/batches"))
    page.get_by_role("link", name="large").click()
    tasks = region(page, "Tasks").get_by_role("rowheader")
    expect(tasks).to_have_count(100)
    page.get_by_role("link", name="Next").click()
    expect(tasks.first).to_have_text("task-0100")
    field(page, "Find a task").fill("0149")
    expect(tasks).to_have_text(["task-0149"])
