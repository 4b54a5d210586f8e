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

# Whatever in it came alive would mark the page, or ask for a file beside it.
MARKUP = (
    "</title></style></div></dd></svg><script>document.body.id='owned'</script>"
    '<img src="beside.png" onerror="document.body.id=`owned`"><link rel=stylesheet href=beside.css>'
    "&amp; {{ 6 * 7 }} <!--"
)
CONTROLS = "".join(map(chr, [*range(9), *range(11, 32), *range(0x7F, 0xA0), 0x202A, 0x202E, 0x2066, 0x2069]))


def typing(*lines: str, **fields: str) -> str:
    return json.dumps({**json.loads(reply(*((f"{line}\n", 30) for line in lines))), **fields})


def costing(text: str, prompt: int, cached: int, completion: int, delay: float = 0) -> dict:
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {"body": {"model": "scripted", "choices": [choice], "usage": usage}, "delay": delay}


def texts(page, selector: str) -> list[str]:
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def heights(page, chart: str, step: int) -> dict[str, float]:
    """The parts of one bar by colour, each as a share of the chart's height on the screen."""
    parts = page.locator(f'svg[aria-label="{chart}"] a[href="#step-{step}"] rect')
    found = dict(
        parts.evaluate_all("all => all.map(r => [r.classList[0], r.getBoundingClientRect().height])")
    )
    whole = found.pop("slot")
    assert whole > 50
    return {colour: height / whole for colour, height in found.items()}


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
    assert texts(page, ".totals dd")[-1] == "not known"

    assert not page.is_visible("details .text")
    page.click("summary")
    assert page.inner_text("details .text") == model.requests[0].shown


def test_totals_and_charts_follow_the_usage(scratch, report):
    model = scratch.model(
        costing(typing("sleep 0.3"), 1_000_000, 0, 200_000),
        costing(DONE, 1_500_000, 1_000_000, 500_000, delay=0.3),
        costing(DONE, 1_005, 0, 7),
    )
    run = scratch.run(model, "--price", "input=2,output=10,cache_read=1").expect("completed")
    page = report(run)

    steps, _, *usage = texts(page, ".totals dd")
    assert (steps, usage) == ("3 of 500", ["2,501,005", "700,007", "$11.00"])
    assert "39% cached" in page.inner_text(".totals")
    assert texts(page, "figure:last-child .key") == [
        "cached 1,000,000",
        "prompt 1,501,005",
        "completion 700,007",
    ]
    assert heights(page, "Tokens by step", 1) == pytest.approx({"blue": 0.5, "gold": 0.1}, abs=0.01)
    assert heights(page, "Tokens by step", 2) == pytest.approx(
        {"pale": 0.5, "blue": 0.25, "gold": 0.25}, abs=0.01
    )

    timed = [step["extra"] for step in scratch.deckhand("export", run["run_id"]).json["steps"][1:]]
    longest = max(step["model_seconds"] + step["terminal_seconds"] for step in timed)
    assert heights(page, "Time by step", 1)["teal"] == pytest.approx(
        timed[0]["terminal_seconds"] / longest, abs=0.01
    )
    assert heights(page, "Time by step", 2)["blue"] == pytest.approx(
        timed[1]["model_seconds"] / longest, abs=0.01
    )

    page.click('svg a[href="#step-2"]')
    assert texts(page, ":target h3") == ["Step 2"]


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
    process = scratch.start_run(scratch.model(reply(("touch started; sleep 300\n", 300))))
    until(lambda: scratch.read("started") is not None, "the command")
    [run] = scratch.deckhand("list", "--json").json["runs"]
    assert texts(report(run), ".badge") == ["Still running", "No output yet"]

    scratch.deckhand("cancel", run["run_id"]).ok()
    page = report(process.wait().expect("cancelled"))
    assert texts(page, "#outcome .badge") == ["Cancelled"] == texts(page, "#step-1 .badge")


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


def test_a_long_run_shares_bars_and_shows_its_compactions(scratch, report):
    def answer(request):
        return "The story so far." if "<steps>" in request.shown else typing("seq 20")

    flags = ["--max-steps", 101, "--context-window", 8000]
    run = scratch.start_run(scratch.model(answer), *flags).wait(240).expect("incomplete", "max_steps")
    page = report(run)

    assert texts(page, ".step h3") == [f"Step {n}" for n in range(1, 102)]
    bars = texts(page, 'svg[aria-label="Tokens by step"] title')
    assert (
        len(bars) == 51 and bars[0].startswith("Mean of steps 1 to 2,") and bars[-1].startswith("Step 101,")
    )
    summaries = texts(page, 'aside:has-text("Compaction") .text')
    assert summaries and all(summary.endswith("The story so far.") for summary in summaries)


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as-it-is", "without-its-policy"])
def test_markup_from_anyone_stays_text(scratch, report, bypass_csp):
    (scratch.work / "page").write_text(MARKUP + "\n")
    first = typing("cat page", f"# {MARKUP}", analysis=MARKUP, plan=MARKUP)
    thinking = {"text": first, "message": {"reasoning_content": MARKUP}}
    model = scratch.model(thinking, MARKUP, {"status": 400, "text": MARKUP})
    flags = ["--label", f"<b>={MARKUP}", "--columns", 400, "--confirm", "never"]
    run = scratch.run(model, *flags, task=MARKUP, name="openai/<b>model").expect("failed", "bad_request")
    scratch.deckhand("resume", run["run_id"], "--message", MARKUP, "--json").expect("failed", "bad_request")
    page = report(run, bypass_csp=bypass_csp)

    places = ["#task", "details", ".why", "aside:last-of-type", "body > header .row", "#step-2 .reply"]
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
    assert texts(page, "h1, .analysis, .command .text") == [
        r"Mind \u001b[2J this.",
        f"a{escapes}z",
        f"# {escapes}",
    ]
    html = (scratch.work / "report.html").read_bytes().decode()
    assert {character for character in html if unicodedata.category(character) in ("Cc", "Cf")} == {"\n"}


def test_long_words_fit_a_phone_in_the_dark(scratch, report):
    word = "x" * 500
    model = scratch.model(typing(f"echo {word}", analysis=word), DONE)
    run = scratch.run(model, "--label", f"a={word}", task=word).expect("completed")
    page = report(run, viewport={"width": 360, "height": 700}, color_scheme="dark")

    assert page.evaluate("document.documentElement.scrollWidth") == 360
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
