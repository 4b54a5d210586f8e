"""Outcomes, budgets and cancelling."""

import signal
import threading
import time

import pytest
from harness import is_alive, until
from scripted_model import DONE, reply

from .readings import await_file, exported, go_on, listed, shown, turns, valid
from .scripts import BLOCK, NOOP, costing, held, typing

PRICE = ["--price", "input=1000,output=1000"]
SHELL = typing("echo $$ > shell")


def test_a_result_has_plain_values_and_null_for_what_does_not_apply(scratch):
    result = scratch.run(scratch.model(costing(DONE, 100, 10)), "--label", "team=a=b").expect("completed")
    expected = {
        "state": "stopped",
        "incomplete_reason": None,
        "failure_reason": None,
        "resumable": False,
        "steps_used": 2,
        "steps_budget": 500,
        "partial_summary": None,
        "pending_commands": None,
        "prompt_tokens": 200,
        "completion_tokens": 20,
        "cached_tokens": 0,
        "cache_write_tokens": 0,
        "cost_usd": None,
        "labels": {"team": "a=b"},
        "check_passed": None,
        "forked_from": None,
    }
    assert {field: result[field] for field in expected} == expected
    assert result["run_id"] and result["session_id"] and result["active_seconds"] > 0
    assert result == shown(scratch, result) == listed(scratch)[0]


def test_a_spent_step_budget_says_where_the_work_stood(scratch):
    model = scratch.model(typing("echo landmark"))
    result = scratch.run(model, "--max-steps", 2).expect("incomplete", "max_steps")
    assert (result["steps_used"], result["steps_budget"], result["resumable"]) == (2, 2, True)
    assert "landmark" in result["partial_summary"] and len(model.requests) == 2


@pytest.mark.parametrize(
    ("flag", "first", "second", "reason"),
    [
        ("--max-steps", 2, 4, "max_steps"),
        ("--max-total-tokens", 1500, 3500, "max_total_tokens"),
        ("--max-cost", 1.5, 3.5, "max_cost"),
    ],
)
def test_a_budget_is_a_total_over_the_runs_life(scratch, flag, first, second, reason):
    model = scratch.model(costing(NOOP, 900, 100))
    result = scratch.run(model, *PRICE, flag, first).expect("incomplete", reason)
    assert result["steps_used"] == 2
    go_on(scratch, "resume", result)
    assert turns(model) == [0, 1], "a resume with no more budget asked the model"
    assert go_on(scratch, "resume", result, flag, second).expect("incomplete", reason)["steps_used"] == 4
    assert turns(model) == [0, 1, 2, 3]


def test_the_time_budget_cuts_a_wait_short_and_a_resume_goes_on(scratch):
    model = scratch.model(reply((f"{BLOCK}; echo a >> f\n", 300)), DONE)
    result = scratch.run(model, "--max-time", "2s").expect("incomplete", "max_time")
    assert result["active_seconds"] >= 2
    (scratch.work / "go").touch()
    go_on(scratch, "resume", result, "--max-time", "5m").expect("completed")
    assert scratch.read("f") == "a\n"


def test_the_time_budget_cuts_a_model_call_short(scratch):
    scratch.run(scratch.model(held(threading.Event(), DONE)), "--max-time", "1s").expect(
        "incomplete", "max_time"
    )


def test_the_time_budget_cuts_a_back_off_short(scratch):
    model = scratch.model({"status": 429, "headers": {"Retry-After": "55"}})
    scratch.start_run(model, "--max-time", "1s").wait(30).expect("incomplete", "max_time")


def test_time_stopped_does_not_count(scratch):
    first = scratch.run(scratch.model(NOOP, DONE), "--max-steps", 1).json
    stopped = time.monotonic()
    scratch.run(scratch.model({"text": DONE, "delay": 0.5})).expect("completed")
    resumed = time.monotonic()
    last = go_on(scratch, "resume", first, "--max-steps", 9).expect("completed")
    assert resumed - stopped > 1
    assert 0 < last["active_seconds"] - first["active_seconds"] <= time.monotonic() - resumed


def test_one_command_past_its_limit_stops_the_run_across_steps(scratch):
    model = scratch.model(reply(("sleep 600\n", 0.3)), reply(("", 0.3)))
    scratch.run(model, "--max-command-time", "1s").expect("incomplete", "tool_timeout")


def test_the_command_limit_cuts_a_long_wait_short(scratch):
    model = scratch.model(reply(("sleep 600\n", 300), ("touch never\n", 1)))
    result = scratch.run(model, "--max-command-time", "500ms").expect("incomplete", "tool_timeout")
    assert result["steps_used"] == 1 and scratch.read("never") is None


def test_the_command_limit_is_for_each_command(scratch):
    model = scratch.model(typing(*["sleep 0.5"] * 5), DONE)
    scratch.run(model, "--max-command-time", "2s").expect("completed")


@pytest.mark.parametrize("how", ["ctrl-c", "cancel"])
def test_a_cancel_interrupts_the_command_and_drops_the_rest_of_the_batch(scratch, how):
    batch = reply(("sh -c 'echo $$ > pid; exec sleep 600'\n", 300), ("touch never\n", 1))
    run = scratch.start_run(scratch.model(batch, typing("touch after"), DONE), "--trajectory", "t.json")
    pid = int(until(lambda: scratch.read("pid"), "the command"))
    if how == "cancel":
        scratch.deckhand("cancel", listed(scratch)[0]["run_id"]).ok()
    else:
        run.signal(signal.SIGINT)
    result = run.wait().expect("cancelled")
    until(lambda: not is_alive(pid), "the command to be interrupted")
    assert valid(scratch.work / "t.json")["extra"]["run_outcome"] == "cancelled"
    assert result["resumable"]
    go_on(scratch, "resume", result).expect("completed")
    assert scratch.read("after") == "" and scratch.read("never") is None


def test_a_cancel_cuts_a_model_call_short(scratch):
    model = scratch.model(held(threading.Event(), DONE))
    run = scratch.start_run(model)
    until(lambda: model.requests, "the call")
    run.signal(signal.SIGINT)
    result = run.wait(30).expect("cancelled")
    assert result["steps_used"] == 0 and exported(scratch, result)


def test_a_cancel_cuts_a_setup_script_short(scratch):
    run = scratch.start_run(scratch.model(DONE), "--setup", BLOCK)
    await_file(scratch, "started")
    run.signal(signal.SIGINT)
    run.wait().expect("cancelled")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_run_that_is_told_to_quit_can_go_on(scratch, number):
    # The tests may themselves run under nohup.
    run = scratch.start_run(
        scratch.model(typing(BLOCK), DONE), preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    await_file(scratch, "started")
    run.signal(number)
    assert run.wait().code != 0
    (result,) = listed(scratch)
    assert result["run_outcome"] in ("cancelled", "incomplete") and result["resumable"]
    (scratch.work / "go").touch()
    go_on(scratch, "resume", result).expect("completed")


def test_a_cancel_leaves_a_completed_run_as_it_is(scratch):
    result = scratch.run(scratch.model(DONE)).expect("completed")
    assert go_on(scratch, "cancel", result).ok().json == result
    assert shown(scratch, result) == result


def test_a_cancel_ends_a_wait_for_approval(scratch):
    result = scratch.run(scratch.model(typing("touch never")), "--confirm", "always").json
    scratch.deckhand("cancel", result["run_id"]).ok()
    after = shown(scratch, result)
    assert (after["run_outcome"], after["pending_commands"]) == ("cancelled", None)
    assert go_on(scratch, "approve", result).code == 2 and scratch.read("never") is None


@pytest.mark.parametrize(
    ("last", "flags", "outcome", "reason"),
    [
        (DONE, [], "completed", None),
        ({"status": 400}, [], "failed", "bad_request"),
        (NOOP, ["--release-terminal"], "incomplete", "max_steps"),
        (NOOP, ["--grace", "200ms"], "incomplete", "max_steps"),
    ],
    ids=["completed", "failed", "released", "grace"],
)
def test_the_terminal_closes(scratch, last, flags, outcome, reason):
    scratch.run(scratch.model(SHELL, last), "--max-steps", 3, *flags).expect(outcome, reason)
    until(lambda: not is_alive(int(scratch.read("shell"))), "the shell to end")


def test_keep_leaves_a_completed_runs_terminal_for_its_next_instruction(scratch):
    model = scratch.model(typing("X=kept"), DONE, DONE, typing("echo $X > f"), DONE)
    first = scratch.run(model, "--keep").expect("completed")
    second = go_on(scratch, "resume", first, "--message", "Next.").expect("completed")
    assert scratch.read("f") == "kept\n" and second["session_id"] == first["session_id"]


@pytest.mark.parametrize(("check", "passed"), [("test -e made", True), ("test -e absent", False)])
def test_setup_runs_first_and_the_check_is_recorded(scratch, check, passed):
    model = scratch.model(typing("mv prepared made"), DONE)
    result = scratch.run(model, "--setup", "touch prepared", "--check", check).expect("completed")
    assert result["check_passed"] is exported(scratch, result)["extra"]["check_passed"] is passed


def test_a_failed_setup_says_why_and_asks_no_model(scratch):
    model = scratch.model(DONE)
    result = scratch.run(model, "--setup", "echo n$((6*7)) >&2; exit 9").expect("failed", "setup_failed")
    assert "n42" in result["detail"] and not model.requests


def test_a_cancel_after_a_crash_drops_the_rest_of_the_batch(scratch):
    model = scratch.model(typing(BLOCK, "touch rest"), DONE)
    run = scratch.start_run(model)
    await_file(scratch, "started")
    run.kill()
    (result,) = listed(scratch)
    assert scratch.deckhand("cancel", result["run_id"], "--json").json["run_outcome"] == "cancelled"
    go_on(scratch, "resume", result).expect("completed")
    assert scratch.read("rest") is None and "last command was not typed" in str(model.requests[1].body)


def test_the_check_does_not_count_as_the_runs_time(scratch):
    began = time.monotonic()
    result = scratch.run(scratch.model(DONE), "--check", "sleep 2").expect("completed")
    assert result["active_seconds"] < time.monotonic() - began - 2
