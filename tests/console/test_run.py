"""A run's page, while another process drives the run and afterwards."""

import json
import re

from harness import until
from PIL import Image
from playwright.sync_api import expect
from scripted_model import DONE

from .readings import button, field, region, screen, status, step
from .turns import MARKUP, Held, typing

FIRST = typing("echo first-$((6*7))", plan="Say the first thing.")
SECOND = typing("echo second-$((6*7)); false", analysis="Half of this is written. So is the rest.")


def watch_a_reply_stream(page, held):
    expect(screen(page)).to_contain_text("first-42")
    expect(region(page, "Now")).to_contain_text("Half of this is written.")
    assert step(page, 2).count() == 0
    held.release()
    expect(screen(page)).to_contain_text("second-42")
    expect(step(page, 2)).to_contain_text("failed")
    expect(status(page, "State")).to_have_text("Completed")
    expect(region(page, "Now")).to_have_count(0)


def test_a_run_of_another_process_is_followed(local, visit):
    held = Held(SECOND, until="is written.")
    watch_a_reply_stream(visit(local.link(f"/runs/{local.begin(FIRST, held)}")), held)


def test_a_run_of_another_replica_is_followed(team, visit):
    held = Held(SECOND, until="is written.")
    watch_a_reply_stream(visit(team.front.link(f"/runs/{team.begin(FIRST, held)}", "dashboard")), held)


def test_a_failed_call_to_the_model_is_shown_and_the_run_is_cancelled_and_resumed(local, visit):
    busy = {"status": 429, "text": "Slow down", "headers": {"Retry-After": "50"}}
    page = visit(local.link(f"/runs/{local.begin(busy)}"))
    expect(region(page, "Now")).to_contain_text(re.compile("Slow down.*The next try is in"))
    button(page, "Cancel").click()
    button(page, "Cancel the run").click()
    expect(status(page, "State")).to_have_text("Cancelled")
    local.driver.wait().expect("cancelled")
    local.model.script = (DONE,)
    button(page, "Resume").click()
    expect(status(page, "State")).to_have_text("Completed")


def test_a_step_has_a_link_and_shows_exactly_what_the_model_saw(local, visit):
    run_id = local.begin(FIRST, SECOND, flags=("--price", "input=3,output=15"))
    total = local.driver.wait().json["cost_usd"]
    page = visit(local.link(f"/runs/{run_id[:8]}/steps/1"))
    expect(page).to_have_url(f"{local.url}/runs/{run_id}/steps/1")
    detail = region(page, "The step")
    expect(detail).to_contain_text(re.compile(r"model \d.*terminal \d.*tokens in.*\$0\.0"))
    assert field(page, "What the model saw").text_content() == local.model.requests[1].shown
    expect(page.locator(".run-totals")).to_contain_text(f"${total:.4f}".rstrip("0"))
    detail.get_by_text("The reply as it was written").click()
    expect(field(page, "The reply as it was written")).to_have_text(FIRST)

    step(page, 2).click()
    expect(detail).to_contain_text("exit 1")
    step(page, 0).click()
    assert field(page, "The first prompt").text_content() == local.model.requests[0].shown
    page.goto(f"{local.url}/runs/{run_id}/steps/99")
    expect(page.get_by_role("alert")).to_contain_text("no step 99")


def test_the_terminal_is_replayed_to_any_step_and_goes_back_to_live(local, visit):
    page = visit(local.link(f"/runs/{local.begin(FIRST, SECOND, Held(DONE))}"))
    expect(step(page, 2)).to_contain_text("failed")
    field(page, "Replay to step").fill("1")
    expect(region(page, "Terminal")).to_contain_text("Replay: after step 1")
    expect(screen(page)).to_contain_text("first-42")
    expect(screen(page)).not_to_contain_text("second")
    button(page, "Previous step").click()
    expect(screen(page)).not_to_contain_text("first")
    button(page, "Back to live").click()
    expect(screen(page)).to_contain_text("second-42")


def test_a_step_shows_its_images_and_the_files_that_it_changed(local, visit):
    Image.new("RGB", (40, 30), "red").save(local.scratch.work / "plot.png")
    (local.scratch.work / "notes").write_text("old\n")
    look = json.dumps({"analysis": "Seen.", "plan": "Look.", "commands": [{"view": "plot.png"}]})
    flags = ("--vision", "on", "--checkpoint", "on")
    run_id = local.run(typing("echo new > notes; touch made"), look, flags=flags)
    page = visit(local.link(f"/runs/{run_id}/steps/1"))
    files = region(page, "Files changed")
    expect(files.get_by_role("listitem")).to_have_text(["added made", "modified notes"])
    expect(files.locator(".removed, .added")).to_have_text(["-old", "+new"])
    step(page, 2).click()
    expect(page.get_by_alt_text("An image that the model saw")).to_have_js_property("naturalWidth", 40)
    expect(files).to_contain_text("None.")


def test_the_model_is_told_something_while_it_runs_and_after_it_has_completed(local, visit):
    held = Held(FIRST)
    page = visit(local.link(f"/runs/{local.begin(held)}"))
    field(page, "Message to the model").fill("Mind the gap.")
    button(page, "Tell").click()
    expect(region(page, "Steps")).to_contain_text("The model gets it before its next reply.")
    held.release()
    local.driver.wait().expect("completed")
    assert b"Mind the gap." in local.model.requests[1].raw

    field(page, "Message to the model").fill("One more thing.")
    button(page, "Continue").click()
    until(lambda: b"One more thing." in local.model.requests[-1].raw, "the model to be told")


def test_a_fork_goes_on_from_the_step_that_is_shown(local, visit):
    run_id = local.begin(FIRST, SECOND)
    local.driver.wait().expect("completed")
    local.model.script = (FIRST, typing("echo forked-$((6*7))"), DONE)
    page = visit(local.link(f"/runs/{run_id}/steps/1"))
    button(page, "Fork from here").click()
    field(page, "Message").fill("Try another way.")
    button(page, "Start the fork").click()
    expect(page.get_by_role("link", name=f"forked from {run_id}")).to_be_visible()
    expect(screen(page)).to_contain_text("forked-42")
    expect(step(page, 1)).to_contain_text("echo first")
    expect(step(page, 2)).to_contain_text("echo forked")
    sent = local.model.requests[-1].raw
    assert b"Try another way." in sent and b"second-42" not in sent


def test_a_long_run_has_only_the_steps_in_view_on_the_page(local, visit):
    idle = json.dumps({"analysis": "Seen.", "plan": "Think.", "commands": []})
    run_id = local.run(*[idle] * 150, flags=("--max-steps", 150))
    page = visit(local.link(f"/runs/{run_id}"))
    expect(step(page, 150)).to_be_attached()
    expect(region(page, "The step")).to_contain_text("Step 150")
    assert page.locator("[data-step]").count() < 30
    page.locator(".step-list").evaluate("list => list.scrollTo(0, 0)")
    expect(step(page, 1)).to_be_in_viewport()
    field(page, "Replay to step").fill("75")
    expect(step(page, 75)).to_be_in_viewport()
    assert page.locator("[data-step]").count() < 30


def test_markup_stays_text_and_escape_sequences_do_nothing(local, visit):
    escapes = r"\e]52;c;b3duZWQ=\a\e]0;owned\a\e]8;;http://127.0.0.1:1/\aa-link\e]8;;\a\n"
    (local.scratch.work / "markup").write_text(f"{MARKUP}\n")
    held = Held(typing(f"clear; printf '{escapes}'; cat markup", analysis=MARKUP, plan=MARKUP))
    run_id = local.begin(held, task=MARKUP, flags=("--label", f"note={MARKUP}"))
    page = visit(local.link(f"/runs/{run_id}"), permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('mine')")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    held.release()
    expect(screen(page)).to_contain_text(MARKUP)
    screen(page).get_by_text("a-link").click(force=True, position={"x": 5, "y": 5})
    step(page, 1).click()
    expect(field(page, "What the model saw")).to_contain_text(MARKUP)
    assert page.locator("main script, main img, .xterm-underline-5").count() == 0
    assert page.title().startswith(MARKUP[:40])
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("[data-run]")).to_contain_text(f"note={MARKUP}")
    assert page.evaluate("navigator.clipboard.readText()") == "mine"
    assert page.evaluate("document.body.id") == "" and len(page.context.pages) == 1
