"""A batch that awaits approval: `approve`, `deny`, and asking in place."""

import json
import threading

import pytest
from harness import is_alive, until
from scripted_model import DONE, reply

from .readings import agent_steps, assert_refused, exported, go_on, listed, shown, told, turns
from .screen import Screen
from .scripts import RISKY, held, typing

BATCH = typing("echo a >> f", RISKY)
QUESTION = "[y/N"


def run_on_screen(scratch, model):
    return Screen(scratch, "run", "Task.", "--model", "openai/m", "--base-url", model.url)


def await_question(screen, number):
    until(lambda: screen.text.count(QUESTION) == number, f"question {number}")


def test_an_approval_types_that_batch_once_and_no_other(scratch):
    model = scratch.model(BATCH, BATCH, DONE)
    waiting = scratch.run(model).expect("awaiting_confirm")
    assert waiting["pending_commands"] == [
        {"keystrokes": "echo a >> f\n", "duration": 30},
        {"keystrokes": f"{RISKY}\n", "duration": 30},
    ]
    assert waiting["resumable"] and shown(scratch, waiting) == waiting and scratch.read("f") is None
    again = go_on(scratch, "approve", waiting).expect("awaiting_confirm")
    assert (again["steps_used"], again["session_id"]) == (2, waiting["session_id"])
    assert scratch.read("f") == "a\n" and turns(model) == [0, 1]


def test_an_allowed_rule_holds_nothing_more_in_that_run_alone(scratch):
    forced = typing(RISKY, "git push --force")
    waiting = scratch.run(scratch.model(BATCH, BATCH, forced, DONE)).expect("awaiting_confirm")
    assert waiting["pending_rule"] == "recursive delete"
    again = go_on(scratch, "approve", waiting, "--allow-rule").expect("awaiting_confirm")
    assert again["steps_used"] == 3 and "git push" in again["detail"] and scratch.read("f") == "a\na\n"
    assert agent_steps(exported(scratch, again))[0]["extra"]["decision"]["allowed_rule"] == "recursive delete"
    assert go_on(scratch, "fork", waiting, "--at-step", 1).expect("awaiting_confirm")["steps_used"] == 2


def test_a_batch_that_no_rule_holds_has_none_to_allow(scratch):
    waiting = scratch.run(scratch.model(typing("touch f")), "--confirm", "always").expect("awaiting_confirm")
    assert_refused(go_on(scratch, "approve", waiting, "--allow-rule"), "rule")
    assert scratch.read("f") is None


def test_a_resume_is_no_approval(scratch):
    model = scratch.model(BATCH, DONE)
    waiting = scratch.run(model).json
    again = go_on(scratch, "resume", waiting).expect("awaiting_confirm")
    assert again["pending_commands"] == waiting["pending_commands"]
    assert scratch.read("f") is None and turns(model) == [0]


def test_a_denial_types_nothing_withdraws_the_claim_and_gives_the_reason(scratch):
    model = scratch.model(DONE, reply(("echo a >> f\n", 30), (f"{RISKY}\n", 30), done=True), DONE)
    waiting = scratch.run(model).expect("awaiting_confirm")
    result = go_on(scratch, "deny", waiting, "--message", "Keep that folder.").expect("completed")
    assert "denied" in told(model, 2) and "Keep that folder." in told(model, 2)
    assert result["steps_used"] == 4 and scratch.read("f") is None


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_decision_is_recorded_and_cannot_be_made_twice(scratch, verb):
    waiting = scratch.run(scratch.model(BATCH, DONE)).json
    result = go_on(scratch, verb, waiting).expect("completed")
    decision = agent_steps(exported(scratch, result))[0]["extra"]["decision"]
    assert decision == {"approved": verb == "approve", "by": result["started_by"]}
    assert_refused(go_on(scratch, "approve", waiting), waiting["run_id"])


def test_an_approval_does_not_hold_in_another_terminal(scratch):
    model = scratch.model(typing("echo $$ > shell"), BATCH, DONE)
    waiting = scratch.run(model, "--grace", "100ms").expect("awaiting_confirm")
    until(lambda: not is_alive(int(scratch.read("shell"))), "the terminal to close")
    go_on(scratch, "approve", waiting).expect("completed")
    assert scratch.read("f") is None and "new terminal" in told(model, 2) and RISKY in told(model, 2)


def test_a_batch_on_the_budgets_last_step_can_still_be_approved(scratch):
    waiting = scratch.run(scratch.model(BATCH), "--max-steps", 1).expect("awaiting_confirm")
    go_on(scratch, "approve", waiting).expect("incomplete", "max_steps")
    assert scratch.read("f") == "a\n"


def test_with_no_terminal_the_commands_and_the_way_on_are_printed(scratch):
    ended = scratch.deckhand("run", "Task.", "--model", "openai/m", "--base-url", scratch.model(BATCH).url)
    text, run_id = ended.stdout + ended.stderr, listed(scratch)[0]["run_id"]
    assert ended.code == 4 and RISKY in text
    assert all(f"deckhand {verb} {run_id} --step 1" in text for verb in ("approve", "deny"))
    assert f"deckhand approve {run_id} --step 1" in scratch.deckhand("show", run_id).stdout


@pytest.mark.parametrize(("keys", "typed"), [("y\r", "a\n"), ("Yes, please!\r", "a\n"), ("n\r", None)])
def test_on_a_terminal_the_question_is_asked_in_place(scratch, keys, typed):
    screen = run_on_screen(scratch, scratch.model(BATCH, DONE))
    screen.await_text(QUESTION)
    assert RISKY in screen.text and scratch.read("f") is None
    screen.press(keys)
    assert screen.wait() == 0 and scratch.read("f") == typed


def test_ctrl_c_at_the_question_types_nothing(scratch):
    screen = run_on_screen(scratch, scratch.model(BATCH, DONE))
    screen.await_text(QUESTION)
    screen.press("\x03")
    assert screen.wait() == 130 and scratch.read("f") is None
    assert listed(scratch)[0]["resumable"]


def test_the_question_shows_a_long_batch_whole(scratch):
    lines = [f"echo line{n}" for n in range(60)]
    batch = typing("\n".join([*lines[:30], f"echo {'x' * 500}; {RISKY}; echo {'y' * 500}", *lines[30:]]))
    screen = run_on_screen(scratch, scratch.model(batch, DONE))
    screen.await_text(QUESTION)
    assert all(line in screen.text for line in lines) and f"x; {RISKY}; echo y" in screen.text
    screen.press("n\r")
    assert screen.wait() == 0


@pytest.mark.parametrize(
    ("early", "late"),
    [("y\r", "n\r"), ("y\ry\ry\r", "n\r"), ("y", "\r"), ("ye", "s\r")],
    ids=["a line", "several lines", "all but Enter", "half a word"],
)
def test_keys_typed_before_the_question_do_not_answer_it(scratch, early, late):
    release = threading.Event()
    model = scratch.model(held(release, BATCH), DONE)
    screen = run_on_screen(scratch, model)
    until(lambda: model.requests, "the call to the model")
    # The echo of the last key shows that the terminal has taken them all.
    screen.press(f"{early}@")
    screen.await_text("@")
    screen.press("\x7f")
    release.set()
    screen.await_text(QUESTION)
    screen.press(late)
    assert screen.wait() == 0
    assert scratch.read("f") is None and "denied" in told(model, 1)


def test_a_second_yes_does_not_answer_the_next_question(scratch):
    screen = run_on_screen(scratch, scratch.model(BATCH, BATCH, DONE))
    await_question(screen, 1)
    screen.press("y\ry\r")
    await_question(screen, 2)
    screen.press("n\r")
    assert screen.wait() == 0 and scratch.read("f") == "a\n"


def test_an_answer_that_might_be_a_yes_is_asked_again(scratch):
    model = scratch.model(BATCH, DONE)
    screen = run_on_screen(scratch, model)
    for number, answer in enumerate(["yes but keep it", "ok", "Sure.", "go ahead"], 1):
        await_question(screen, number)
        screen.press(f"{answer}\r")
    await_question(screen, 5)
    assert listed(scratch)[0]["run_outcome"] == "awaiting_confirm"
    screen.press("Keep that folder.\r")
    assert screen.wait() == 0
    assert scratch.read("f") is None and "Keep that folder." in told(model, 1)


def test_the_end_of_input_decides_nothing(scratch):
    screen = run_on_screen(scratch, scratch.model(BATCH, DONE))
    screen.await_text(QUESTION)
    screen.press("y\x04\x04")
    assert screen.wait() == 4 and scratch.read("f") is None


def test_an_answer_is_only_about_the_step_that_was_shown(scratch):
    model = scratch.model(BATCH, typing("touch unseen", RISKY), DONE)
    screen = run_on_screen(scratch, model)
    await_question(screen, 1)
    go_on(scratch, "approve", listed(scratch)[0]).expect("awaiting_confirm")
    screen.press("y\r")
    await_question(screen, 2)
    assert "your answer was not used" in screen.text and "Approval needed for step 2" in screen.text
    screen.press("n\r")
    assert screen.wait() == 0 and scratch.read("unseen") is None


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_decision_on_another_step_is_refused(scratch, verb):
    waiting = scratch.run(scratch.model(BATCH, BATCH, DONE)).json
    second = go_on(scratch, "approve", waiting, "--step", 1).expect("awaiting_confirm")
    assert_refused(go_on(scratch, verb, waiting, "--step", 1), "step 1", "step 2 does")
    assert_refused(go_on(scratch, verb, waiting, "--step", 0), "--step")
    assert shown(scratch, waiting) == second and scratch.read("f") == "a\n"

    go_on(scratch, verb, waiting, "--step", 2).expect("completed")
    assert_refused(go_on(scratch, verb, waiting, "--step", 2), "step 2", "completed")


def test_a_decision_with_a_request_id_can_be_repeated(scratch):
    waiting = scratch.run(scratch.model(BATCH, BATCH, DONE)).json
    for _ in range(2):
        again = go_on(scratch, "approve", waiting, "--step", 1, "--request-id", "once")
        assert again.expect("awaiting_confirm")["steps_used"] == 2
    assert scratch.read("f") == "a\n"


def test_a_batch_of_tasks_names_the_step_that_awaits_approval(scratch):
    (scratch.work / "tasks.jsonl").write_text(json.dumps({"task": "Task."}))
    flags = ["--model", "openai/m", "--base-url", scratch.model(typing("true"), BATCH).url]
    assert "step 2 awaits approval" in scratch.deckhand("batch", "tasks.jsonl", *flags).ok().stdout


def test_a_list_in_json_has_a_large_pending_batch_whole(scratch):
    waiting = scratch.run(scratch.model(typing(f"echo {'x' * 100_000}", RISKY))).expect("awaiting_confirm")
    assert len(waiting["pending_commands"][0]["keystrokes"]) > 100_000
    assert listed(scratch) == [waiting]
