"""Approvals, spent budgets and lost runs."""

import json

from harness import until
from playwright.sync_api import expect
from scripted_model import DONE

from .readings import button, need, region, status
from .turns import RISKY, Held, typing


def test_an_approval_arrives_with_its_batch_and_rule_and_is_approved(local, visit):
    (local.scratch.work / "build").mkdir()
    page = visit(local.link())
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
    run_id = local.run(RISKY)
    card = need(page, run_id)
    expect(card.locator(".keys")).to_have_text(["rm -rf buildEnter", "echo cleaned-$((6*7))Enter"])
    expect(card).to_contain_text(local.show(run_id)["pending_rule"])
    expect(page).to_have_title("(1) Inbox · Deckhand")
    expect(page.get_by_role("link", name="Inbox 1")).to_be_visible()

    button(card, "Approve").click()
    expect(page).to_have_title("Inbox · Deckhand")
    until(lambda: not (local.scratch.work / "build").exists(), "the batch to be typed")


def test_a_large_batch_is_shown_whole_with_its_hidden_characters_and_is_denied(local, visit):
    (local.scratch.work / "build").mkdir()
    padding = [f": {'x' * 4000}"] * 18
    run_id = local.run(typing("rm -rf build", *padding, "echo \u202egnp.exe\x1b\rlast"))
    page = visit(local.link())
    card = need(page, run_id)
    expect(card.locator(".keys")).to_have_count(20)
    expect(card.locator(".keys").last).to_have_text("echo U+202Egnp.exeEscReturnlastEnter")
    button(card, "Deny").click()
    until(lambda: local.show(run_id)["run_outcome"] == "completed", "the run to go on")
    assert (local.scratch.work / "build").exists()


def test_a_decision_on_a_batch_that_is_no_longer_pending_is_refused(team, visit):
    run_id = team.run(RISKY, typing("rm -rf other"))
    page = visit(team.front.link())
    card = need(page, run_id)
    expect(card).to_contain_text("rm -rf build")
    page.route("**/ListRuns", lambda route: route.abort())
    expect(status(page, "Connection")).to_have_text("Reconnecting…")
    team.back.call("ResumeRun", "oncall", run_id=run_id, decision="DECISION_DENY")
    until(lambda: (run := team.get(run_id)).steps_used == 2 and run.run_outcome, "the next batch to be held")

    button(card, "Approve").click()
    expect(card.get_by_role("alert")).to_contain_text("not awaiting a decision on that batch")
    assert [command.keystrokes for command in team.get(run_id).pending_commands] == ["rm -rf other\n"]


def test_a_rule_is_allowed_for_the_rest_of_a_run(local, visit):
    run_id = local.run(RISKY, RISKY)
    page = visit(local.link(f"/runs/{run_id}"))
    region(page, "Outcome").get_by_role("button", name="for this run").click()
    expect(status(page, "State")).to_have_text("Completed")
    expect(region(page, "Steps").get_by_text("local approved the commands")).to_have_count(1)


def test_a_spent_budget_is_raised_as_far_as_the_ceiling(team, visit):
    run_id = team.run(typing("true"), max_steps=1)
    page = visit(team.front.link(name="ci"))
    card = need(page, run_id)
    amount = card.get_by_label("Max steps")
    expect(amount).to_have_value("2")
    expect(amount).to_have_attribute("max", "40")
    amount.fill("7")
    button(card, "Raise and resume").click()
    expect(card).to_have_count(0)
    until(lambda: team.get(run_id).steps_used == 3, "the run to go on")
    assert team.get(run_id).steps_budget == 7


def test_spent_dollars_are_raised_and_another_run_is_given_up(local, visit):
    flags = ("--price", "input=1000,output=0", "--max-cost", 0.01)
    raised, given_up = (local.run(typing("true"), flags=flags) for _ in range(2))
    page = visit(local.link())
    button(need(page, given_up), "Cancel the run").click()
    expect(need(page, given_up)).to_have_count(0)
    need(page, raised).get_by_label("Max dollars").fill("50")
    button(need(page, raised), "Raise and resume").click()
    until(lambda: local.show(raised)["run_outcome"] == "completed", "the run to go on")
    assert local.show(given_up)["run_outcome"] == "cancelled"


def test_a_run_whose_process_died_is_resumed(local, visit):
    held = Held(DONE)
    run_id = local.begin(held)
    local.driver.kill()
    held.release()
    page = visit(local.link())
    button(region(page, "Lost runs"), "Resume").click()
    until(lambda: local.show(run_id)["run_outcome"] == "completed", "the run to go on")


def test_a_scored_attempt_needs_nobody(local, visit):
    model = local.scratch.model(typing("true"))
    (local.scratch.work / "tasks.jsonl").write_text(json.dumps({"task": "Try.", "check": "false"}))
    flags = ("--model", "openai/m", "--base-url", model.url, "--max-steps", 1)
    local.scratch.deckhand("batch", "tasks.jsonl", *flags)
    assert local.show("last")["incomplete_reason"] == "max_steps"
    alone = local.run(typing("true"), flags=("--max-steps", 1, "--check", "false"))
    page = visit(local.link())
    expect(need(page, alone)).to_be_visible()
    expect(page.locator("[data-need]")).to_have_count(1)
