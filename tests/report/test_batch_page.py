"""`deckhand report --format html`, as Chromium shows it."""

import json
import re

import pytest
from harness import until
from scripted_model import DONE

from .readings import PHONE, broken_numbers, is_on_screen, page_width, tabs_to, texts, totals
from .turns import MARKUP, costing

LONG_ID = "x" * 200
HOSTILE_ID = MARKUP[:120] + "\u202e"
CLAIM = costing(DONE, 1000, 0, 0)
A_CENT_A_CALL = ["--price", "input=10,output=0"]


def start_batch(scratch, name, tasks, *flags, model="openai/m"):
    (scratch.work / f"{name}.jsonl").write_text(
        "".join(json.dumps({"task": "Go.", **task}) + "\n" for task in tasks)
    )
    flags = ["--name", name, "--model", model, "--base-url", scratch.model(CLAIM).url, *flags]
    return scratch.start("batch", f"{name}.jsonl", *A_CENT_A_CALL, *flags)


def export(scratch, *names):
    file = scratch.work / f"{'-'.join(names)}.html"
    scratch.deckhand("report", *names, "--output", file).ok()
    return file


def marks(page, task_id):
    return texts(page, f".task:has(.name:text-is('{task_id}')) .marks")


def make_batches(scratch):
    """`before` passes one of its first task's two attempts and no other. `after` passes everything."""
    ids = ["flaky", "b", "c", "d", LONG_ID, HOSTILE_ID]
    check = "echo 0.$DECKHAND_ATTEMPT > $DECKHAND_SCORE_FILE; cat said; "
    (scratch.work / "said").write_text(MARKUP)
    before = [{"id": task_id, "check": check + "false"} for task_id in ids]
    before[0]["check"] = check + "[ $DECKHAND_ATTEMPT = 1 ]"
    before.append({"id": "broken", "setup": "echo no disk; false", "check": "true"})
    after = [{"id": task_id, "check": "true"} for task_id in ids]
    start_batch(scratch, "before", before, "--attempts", 2, model="openai/small").wait()
    start_batch(scratch, "after", after, model="openai/large").wait()
    start_batch(scratch, "one", after[:1]).wait()
    start_batch(scratch, "unchecked", [{"id": "flaky"}]).wait()


@pytest.fixture(scope="module")
def batches(shared):
    make_batches(shared)
    return shared


def test_a_batchs_figures_are_those_of_its_json(batches, visit):
    page = visit(export(batches, "before"))
    summary = batches.deckhand("report", "before", "--json").json["batches"][0]["summary"]

    assert totals(page) == {"Pass rate": "8.3%", "Not scored": "2", "Mean score": "0.15", "Cost": "$0.2400"}
    assert texts(page, ".pass-at-k tr") == [
        f"pass@{k}{summary['pass_at_k'][k]:.1%} {low:.1%} to {high:.1%}"
        for k, (low, high) in summary["pass_at_k_interval"].items()
    ]
    assert texts(page, ".outcomes tr") == ["completed12", "failed2"]
    assert page.locator("#comparison, .badge").count() == 0


def test_the_grid_needs_no_colour_and_no_pointer(batches, visit):
    page = visit(export(batches, "before"))
    first, second = batches.deckhand("report", "before", "--json").json["batches"][0]["tasks"][0]["attempts"]
    assert [marks(page, task_id) for task_id in ("flaky", "b", "broken")] == [["✓✗"], ["✗✗"], ["??"]]
    assert page.locator(".task").first.get_by_role("img", name="failed").count() == 1

    assert not page.is_visible("#task-1")
    assert tabs_to(page, ".task > summary") <= 5
    page.keyboard.press("Enter")
    shown = page.inner_text("#task-1")
    assert all(part in shown for part in (first["run_id"], second["run_id"], "score 0.2", MARKUP))

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowLeft")
    assert texts(page, ".task:visible .name") == ["broken"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "setup_failed" in page.inner_text("#task-7") and "no disk" in page.inner_text("#task-7")


def test_a_comparison_comes_first_and_leads_to_the_tasks_that_differ(batches, visit):
    page = visit(export(batches, "before", "after"))

    assert page.get_attribute("main > :first-child", "id") == "comparison"
    assert texts(page, ".verdict") == [
        "B's pass rate is 91.7 points higher than A's. That is more than chance."
    ]
    assert "p = 0.031" in page.inner_text("#comparison")
    assert texts(page, "a.difference:last-child > *") == ["flaky", "50.0%", "100.0%", "+50.0"]
    assert "1 of 7 tasks lack a checked run" in page.inner_text(".warnings")
    assert marks(page, "flaky") == ["✓✗", "✓"] and "not in this batch" in page.inner_text(".task:last-child")

    page.check("#has_unscored")
    page.click("a.difference:last-child")
    assert is_on_screen(page, "#task-1") and is_on_screen(page, ".task > summary")


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (["one", "before"], "B's pass rate is 50.0 points lower than A's. That could be chance."),
        (["one", "after"], "A and B pass equally often on every task."),
        (["one", "unchecked"], "No task has a checked run in both batches, so they cannot be compared."),
    ],
    ids=["chance", "equal", "unpaired"],
)
def test_a_comparison_claims_no_more_than_it_knows(batches, visit, names, verdict):
    assert texts(visit(export(batches, *names)), ".verdict") == [verdict]


def test_one_task_with_no_check_has_no_rate_and_shows_its_run(batches, visit):
    page = visit(export(batches, "unchecked"))

    assert totals(page)["Pass rate"] == "no checked run" and page.locator(".pass-at-k, input").count() == 0
    assert marks(page, "flaky") == ["○"] and page.is_visible(".run code")


def test_hostile_ids_stay_text_and_fit_a_phone_in_the_dark(batches, visit):
    page = visit(export(batches, "before", "after"), viewport=PHONE, color_scheme="dark", bypass_csp=True)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")

    assert texts(page, ".task .name")[4:6] == [LONG_ID, HOSTILE_ID.replace("\u202e", r"\u202e")]
    assert page.locator("script, img, link, #owned").count() == 0
    assert (broken_numbers(page), page_width(page)) == ([], PHONE["width"])
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_an_unfinished_batch_says_what_is_left(scratch, visit):
    tasks = [{"id": "quick", "check": "true"}, {"id": "slow", "check": "touch checking; sleep 300"}]
    start_batch(scratch, "half", tasks, "--attempts", 2, "--concurrency", 1)
    until(lambda: scratch.read("checking") is not None, "the second run's check")
    page = visit(export(scratch, "half"))

    assert texts(page, ".badge") == ["Unfinished"]
    assert texts(page, ".outcomes tr") == ["completed1", "running1", "not started2"]
    assert texts(page, ".task .marks") == ["✓·", "…·"]


def test_500_tasks_by_8_attempts_fit_a_phone_and_are_a_tab_each(scratch, visit):
    tasks = [{"id": f"task-{number}"} for number in range(500)]
    batch = start_batch(scratch, "wide", tasks, "--attempts", 8)
    until(lambda: scratch.deckhand("report", "wide").code == 0, "the batch to be stored")
    batch.kill()
    page = visit(export(scratch, "wide"), viewport=PHONE)

    assert page.locator(".task .mark").count() == 4000 and page_width(page) == PHONE["width"]
    assert tabs_to(page, ".task > summary") <= 5
    assert tabs_to(page, ".task + .task > summary") == 1


def test_scores_are_compared_too(batches, visit):
    scored = [{"id": "flaky", "check": "echo 0.9 > $DECKHAND_SCORE_FILE"}]
    start_batch(batches, "scored", scored).wait()
    page = visit(export(batches, "before", "scored"))
    assert texts(page, "#score-comparison .verdict") == [
        "B's mean score is 0.75 higher than A's. That could be chance."
    ]
