"""`deckhand export --format html`, as Chromium shows it."""

import json
import re
import socket
import unicodedata

import pytest
from harness import until
from PIL import Image
from scripted_model import DONE, reply

from . import picture
from .readings import PHONE, broken_numbers, heights, page_width, texts, totals
from .turns import MARKUP, costing, typing

CONTROLS = "".join(map(chr, [*range(9), *range(11, 32), *range(0x7F, 0xA0), 0x202A, 0x202E, 0x2066, 0x2069]))


def test_a_step_shows_its_reasoning_commands_and_output(scratch, report):
    first = typing("echo $((6 * 7))", "echo héllo 世界", analysis="An empty folder.", plan="Multiply.")
    model = scratch.model({"text": first, "message": {"reasoning_content": "Let me think."}}, DONE)
    task = "Do the sum.\n\n  Show your work."
    run = scratch.run(model, "--raw-content", "--label", "suite=sums", task=task).expect("completed")
    page = report(run)

    assert page.title() == "Completed: Do the sum. · Deckhand"
    assert texts(page, "h1") == ["Do the sum."] and page.inner_text("#task") == task
    assert texts(page, "body > header code") == [run["run_id"], "suite=sums"]
    assert texts(page, "#step-1 dd") == ["Let me think.", "An empty folder.", "Multiply."]
    assert texts(page, "#step-1 .command .text") == ["echo $((6 * 7))", "echo héllo 世界"]
    assert {"42", "héllo 世界"} <= set(page.inner_text("#step-1 .output").splitlines())
    assert texts(page, ".step .badge") == ["Claims completion"] * 2
    assert totals(page)["Cost"] == "not known"

    assert not page.is_visible("#first-prompt .text")
    page.click("#first-prompt summary")
    assert page.inner_text("#first-prompt .text") == model.requests[0].shown


def test_totals_and_charts_follow_the_usage(scratch, report):
    model = scratch.model(
        costing(typing("sleep 0.3"), 1_000_000, 0, 200_000),
        costing(DONE, 1_500_000, 1_000_000, 500_000, delay=0.3),
        costing(DONE, 1_005, 0, 7),
    )
    run = scratch.run(model, "--price", "input=2,output=10,cache_read=1").expect("completed")
    page = report(run, viewport=PHONE)

    assert [totals(page)[name] for name in ("Steps", "Tokens", "Cost")] == ["3", "3,201,012", "$11.00"]
    assert texts(page, ".totals .note") == ["of at most 500", "2,501,005 in (39% cached), 700,007 out"]
    assert texts(page, "figure:last-child .key") == [
        "cached 1,000,000",
        "prompt 1,501,005",
        "completion 700,007",
    ]
    assert heights(page, "Tokens by step", 1) == pytest.approx({"prompt": 0.5, "completion": 0.1}, abs=0.01)
    assert heights(page, "Tokens by step", 2) == pytest.approx(
        {"cached": 0.5, "prompt": 0.25, "completion": 0.25}, abs=0.01
    )

    timed = [step["extra"] for step in scratch.deckhand("export", run["run_id"]).json["steps"][1:]]
    drawn = heights(page, "Time by step", 1)["terminal"] / heights(page, "Time by step", 2)["model"]
    assert drawn == pytest.approx(timed[0]["terminal_seconds"] / timed[1]["model_seconds"], rel=0.05)

    page.click('svg a[href="#step-2"]')
    assert texts(page, ":target h3") == ["Step 2"]


def test_no_total_breaks_in_mid_number_on_a_phone(scratch, report):
    model = scratch.model(costing(DONE, 3_987_654_321, 1_000_000, 123_456_789))
    run = scratch.run(model, "--price", "input=15,output=75", "--max-steps", 1).json
    page = report(run, viewport={"width": 320, "height": 700})

    assert totals(page)["Tokens"] == "4,111,111,110"
    assert (broken_numbers(page), page_width(page)) == ([], 320)


@pytest.mark.parametrize(
    ("turn", "flags", "ending", "badges", "first_step"),
    [
        (DONE, ["--check", "true"], ["completed"], ["Completed", "Check passed"], ["Claims completion"]),
        (DONE, ["--check", "false"], ["completed"], ["Completed", "Check failed"], ["Claims completion"]),
        (typing("true"), ["--max-steps", 1], ["incomplete", "max_steps"], ["Incomplete"], []),
        (
            typing("true"),
            ["--confirm", "always"],
            ["awaiting_confirm"],
            ["Awaiting approval"],
            ["Awaits approval"],
        ),
        ("No JSON here.", [], ["failed", "unusable_replies"], ["Failed"], ["Unusable reply"]),
    ],
    ids=["passed", "check-failed", "incomplete", "awaiting", "failed"],
)
def test_an_outcome_is_shown_with_its_cause(scratch, report, turn, flags, ending, badges, first_step):
    run = scratch.run(scratch.model(turn), *flags).expect(*ending)
    page = report(run)

    assert texts(page, "#outcome .badge") == badges and texts(page, "#step-1 .badge") == first_step
    assert texts(page, ".why > *") == ([] if ending == ["completed"] else [*ending[1:], run["detail"]])
    assert page.locator(".step").count() == run["steps_used"] and page.locator("svg").count() == 2


def test_a_run_that_never_had_a_terminal_has_a_page(scratch, report):
    run = scratch.run(scratch.model(DONE), "--executor", "exec:false").expect("failed", "no_terminal")
    page = report(run)

    assert texts(page, ".why code") == ["no_terminal"] and page.locator("svg, .step").count() == 0
    assert "no reply" in page.inner_text("main")


def test_a_run_is_shown_while_it_runs_and_once_it_is_cancelled(scratch, report):
    process = scratch.start_run(scratch.model(reply(("touch started; sleep 300\n", 300), ("ls\n", 1))))
    until(lambda: scratch.read("started") is not None, "the command")
    [run] = scratch.deckhand("list", "--json").json["runs"]
    page = report(run)
    assert texts(page, ".badge") == ["Still running", "No output yet"]
    assert texts(page, ".suggestions code") == [f"deckhand watch {run['run_id']}"]

    scratch.deckhand("cancel", run["run_id"]).ok()
    page = report(process.wait().expect("cancelled"))
    assert texts(page, "#outcome .badge") == ["Cancelled"] == texts(page, "#step-1 .badge")
    assert texts(page, "#step-1 .command b") == ["cut off", "never typed"]


def test_decisions_messages_and_a_forks_origin_are_shown(scratch, report):
    model = scratch.model(typing("echo one"), typing("echo two"), DONE)
    run = scratch.run(model, "--confirm", "always").expect("awaiting_confirm")
    scratch.deckhand("approve", run["run_id"], "--json").expect("awaiting_confirm")
    scratch.deckhand("deny", run["run_id"], "--json").expect("completed")
    fork = scratch.deckhand("fork", run["run_id"], "--message", "Once more.", "--json").expect("completed")
    page = report(fork)

    assert re.fullmatch(r"Approved by \S+", page.inner_text("#step-1 .badge"))
    assert re.fullmatch(r"Denied by \S+", page.inner_text("#step-2 .badge"))
    assert "Once more." in page.inner_text('aside:has-text("Message from the user")')
    assert "new terminal" in page.inner_text('aside:has-text("Note to the model")')
    assert f"forked from {run['run_id']}" in page.inner_text("body > header")


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as-it-is", "without-its-policy"])
def test_markup_from_anyone_stays_text(scratch, report, bypass_csp):
    (scratch.work / "page").write_text(MARKUP + "\n")
    first = typing("cat page", f"# {MARKUP}", analysis=MARKUP, plan=MARKUP)
    thinking = {"text": first, "message": {"reasoning_content": MARKUP}}
    model = scratch.model(thinking, MARKUP, {"status": 400, "text": MARKUP})
    flags = ["--label", f"<b>={MARKUP}", "--columns", 400, "--confirm", "never"]
    flags += ["--check", f"cat page # {MARKUP}"]
    run = scratch.run(model, *flags, task=MARKUP, name="openai/<b>model").expect("failed", "bad_request")
    scratch.deckhand("resume", run["run_id"], "--message", MARKUP, "--json").expect("failed", "bad_request")
    page = report(run, bypass_csp=bypass_csp)

    places = ["#task", "#first-prompt", ".why", "aside.info", "body > header .row", "#step-2 .reply"]
    places += ["#check .command", "#check .output", "aside:has-text('An earlier check')"]
    places += [
        f"#step-1 .{part}" for part in ("reasoning", "analysis", "plan", "command + .command", "output")
    ]
    assert [place for place in places if MARKUP not in page.text_content(place)] == []
    assert MARKUP[:160] in page.title() and "<b>model" in page.inner_text("body > header")
    assert page.locator("script, img, link, #owned").count() == 0


def test_the_pages_policy_forbids_scripts(scratch, browser):
    run = scratch.run(scratch.model(DONE)).expect("completed")
    html = scratch.deckhand("export", run["run_id"], "--format", "html").ok().stdout
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(html.replace("<main>", "<main><script>document.body.id = 'owned'</script>"))
        assert (page.locator("script").count(), page.locator("#owned").count()) == (1, 0)


def test_control_characters_are_shown_as_their_escapes(scratch, report):
    model = scratch.model(typing(f"# {CONTROLS}", analysis=f"a{CONTROLS}z"))
    run = scratch.run(model, "--confirm", "always", task="Mind \x1b[2J this.").expect("awaiting_confirm")
    page = report(run)

    escapes = "".join(f"\\u{ord(character):04x}" for character in CONTROLS)
    assert texts(page, "h1, #pending .text, .analysis, .command .text") == [
        r"Mind \u001b[2J this.",
        f"# {escapes}",
        f"a{escapes}z",
        f"# {escapes}",
    ]
    html = (scratch.work / "report.html").read_bytes().decode()
    assert {character for character in html if unicodedata.category(character) in ("Cc", "Cf")} == {"\n"}


def test_long_words_fit_a_phone_in_the_dark(scratch, report):
    word = "x" * 500
    model = scratch.model(typing(f"echo {word}", analysis=word), DONE)
    run = scratch.run(model, "--label", f"a={word}", task=word).expect("completed")
    page = report(run, viewport=PHONE, color_scheme="dark")

    assert page_width(page) == PHONE["width"]
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_the_readmes_picture_shows_a_real_fix_and_nothing_of_this_machine(scratch, browser):
    text = picture.take(scratch, browser, scratch.root / "report.png")

    assert "Check passed" in text and "'2.62' != '2.63'" in text and "scripted" in text
    assert str(scratch.root) not in text and f"@{socket.gethostname()}:" not in text.replace("@sandbox:", "")


def test_an_image_that_the_model_saw_is_in_the_page(scratch, report):
    Image.new("RGB", (40, 30)).save(scratch.work / "plot.png")
    look = json.dumps({"analysis": "", "plan": "", "commands": [{"view": "plot.png"}]})
    page = report(scratch.run(scratch.model(look, DONE), "--vision", "on").expect("completed"))
    assert page.locator("#step-1 img").evaluate("image => image.naturalWidth") == 40
    assert texts(page, "#step-1 .command .text") == ["plot.png"]


def test_every_command_shows_the_key_that_ends_it(scratch, report):
    keystrokes = ["echo a\n", "echo b", "\n", "C-c", "", "echo c\n\n"]
    run = scratch.run(scratch.model(reply(*((keys, 0.01) for keys in keystrokes))), "--max-steps", 1).json
    page = report(run)

    endings = page.locator("#step-1 .input > :last-child")
    assert endings.all_inner_texts() == ["Enter", "no Enter", "Enter", "C-c", "wait", "Enter"]
    assert all(ending.is_visible() for ending in endings.all())


def test_a_command_that_fails_in_mid_batch_is_marked_and_its_error_is_in_sight(scratch, report):
    failure = "echo $((6 * 7)) errors; (exit 3)"
    batch = typing("seq 100", failure, "seq 100; echo '[exit code 9]'")
    page = report(scratch.run(scratch.model(batch), "--max-steps", 1).json)

    assert texts(page, ".command.failed :is(.text, b)") == [failure, "exit code 3"]
    assert "42 errors" in page.inner_text("#step-1 .output")
    assert texts(page, "#step-1 .badge") == ["Exit code 3"] == texts(page, "#failed .badge")


def test_a_check_shows_its_script_output_and_score_beside_the_models_account(scratch, report):
    check = "seq 100; echo 0.25 > $DECKHAND_SCORE_FILE; echo 3 of 4 tests fail; false"
    claim = json.dumps({**json.loads(DONE), "analysis": "I mended the parser."})
    page = report(scratch.run(scratch.model(DONE, claim), "--check", check).expect("completed"))

    assert texts(page, "#check :is(h2, .command)") == ["The check failed", check]
    assert page.inner_text("#check .output").endswith("100\n3 of 4 tests fail")
    assert totals(page)["Score"] == "0.25"
    assert texts(page, "#account .text") == ["I mended the parser."]


def test_a_message_is_shown_once_with_its_author(scratch, report):
    block = "touch started; until [ -e go ]; do sleep 0.02; done"
    process = scratch.start_run(scratch.model(typing(block), DONE))
    until(lambda: scratch.read("started") is not None, "the command")
    [run] = scratch.deckhand("list", "--json").json["runs"]
    scratch.deckhand("tell", run["run_id"], "Mind the <b>tests.").ok()
    (scratch.work / "go").touch()
    page = report(process.wait().expect("completed"))

    assert texts(page, "aside") == [f"Message from the user{run['started_by']} Mind the <b>tests."]
    assert page.locator("#step-1 + aside + #step-2").count() == 1
