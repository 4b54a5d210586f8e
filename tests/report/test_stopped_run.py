"""The report of a run that stopped short: what to do next, and what became of its last commands."""

import re
import shlex

import pytest
from scripted_model import DONE, reply

from .readings import PHONE, heights, is_on_screen, page_width, texts
from .turns import costing, typing

# The built-in policy asks about this. Typed, it removes only a folder of the test's own.
RISKY = "rm -rf victim"


def printed_suggestions(scratch, run):
    return re.findall(r"(?:next|^) +(deckhand .*)", scratch.deckhand("show", run["run_id"]).stdout, re.M)


@pytest.mark.parametrize(
    ("turn", "flags"),
    [
        (typing("true"), ["--max-cost", 1, "--price", "input=100000,output=0"]),
        ({"status": 401, "text": "No such key."}, []),
        (typing("true"), ["--confirm", "always"]),
    ],
    ids=["cost", "failed", "awaiting"],
)
def test_the_page_suggests_what_the_command_line_does(scratch, report, turn, flags):
    run = scratch.run(scratch.model(turn), *flags).json
    assert texts(report(run), ".suggestions code") == printed_suggestions(scratch, run) != []


def test_the_command_for_a_run_out_of_steps_is_on_the_first_screen_and_works(scratch, report):
    model = scratch.model(typing("true"), typing("true"), DONE)
    run = scratch.run(model, "--max-steps", 2).expect("incomplete", "max_steps")
    page = report(run, viewport=PHONE)

    assert is_on_screen(page, ".suggestions code")
    page.click(".suggestions code")
    command = page.evaluate("getSelection().toString()").strip()
    assert [command] == printed_suggestions(scratch, run)
    assert report(scratch.deckhand(*shlex.split(command)[1:], "--json").json).locator("#next").count() == 0


def test_a_run_that_its_batchs_cap_stopped_says_to_raise_the_cap(scratch, report):
    (scratch.work / "tasks.jsonl").write_text('{"task": "Go on."}\n')
    model = scratch.model(costing(typing("true"), 1000, 0, 0))
    flags = ["--base-url", model.url, "--price", "input=1000,output=0", "--max-batch-cost", 1]
    scratch.deckhand("batch", "tasks.jsonl", "--model", "openai/m", *flags)
    [run] = scratch.deckhand("list", "--json").json["runs"]
    page = report(run)

    assert texts(page, ".why code") == ["max_batch_cost"]
    assert texts(page, ".suggestions") == ["Run its batch again with a larger --max-batch-cost"]


def test_a_long_batch_that_awaits_approval_is_whole_and_its_risky_lines_are_marked(scratch, report):
    script = [f"echo {number}" for number in range(1, 120)] + [RISKY]
    model = scratch.model(typing("seq 50"), typing("\n".join(script), "git push --force"), DONE)
    run = scratch.run(model).expect("awaiting_confirm")
    page = report(run, viewport=PHONE)

    assert is_on_screen(page, ".risks a") and is_on_screen(page, ".suggestions code")
    assert texts(page, ".risks a > *") == [
        *["Line 120", RISKY, "recursive delete"],
        *["Line 121", "git push --force", "force push"],
    ]
    assert page.locator("#pending .text").all_inner_texts() == [*script, "git push --force"]
    assert texts(page, ".risky .text") == [RISKY, "git push --force"]
    page.click(".risks a")
    assert is_on_screen(page, "#line-120") and page_width(page) == PHONE["width"]


def test_an_approval_names_the_rule_that_it_allowed(scratch, report):
    run = scratch.run(scratch.model(typing(RISKY), DONE)).expect("awaiting_confirm")
    assert "--allow-rule" in report(run).inner_text("#next")
    page = report(scratch.deckhand("approve", run["run_id"], "--allow-rule", "--json").expect("completed"))

    assert texts(page, "#step-1 .badge")[1] == "Allowed “recursive delete” from here on"
    assert page.locator("#pending").count() == 0


def test_a_command_that_ran_out_of_time_is_cut_off(scratch, report):
    model = scratch.model(reply(("sleep 300\n", 300)))
    run = scratch.run(model, "--max-time", "2s").expect("incomplete", "max_time")
    page = report(run)

    assert texts(page, "#step-1 :is(.badge, .command b)") == ["Cut off", "cut off"]
    assert "terminal" in heights(page, "Time by step", 1)
    assert texts(page, ".suggestions code") == printed_suggestions(scratch, run)


def test_a_command_that_was_cancelled_before_its_approval_was_never_typed(scratch, report):
    run = scratch.run(scratch.model(typing(RISKY))).expect("awaiting_confirm")
    scratch.deckhand("cancel", run["run_id"]).ok()
    page = report(run)

    assert texts(page, "#step-1 :is(.badge, .command b)") == ["Never typed", "never typed"]
    assert page.locator("#pending").count() == 0


def test_the_time_and_tokens_of_calls_that_gave_no_reply_are_in_the_charts(scratch, report):
    model = scratch.model(costing(typing("true"), 10, 0, 0), costing("Half", 500, 0, 0, 0.1, finish="abort"))
    run = scratch.run(model, "--llm-retries", 0).expect("incomplete", "llm_unavailable")
    page = report(run)

    assert texts(page, "figure:last-child .key") == ["prompt 10", "retries 500"]
    page.click('svg[aria-label="Time by step"] a:has(.retries)')
    assert "500 tokens in retries" in page.inner_text(":target")
