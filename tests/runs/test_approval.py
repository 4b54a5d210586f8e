"""A batch that awaits a person's word: `approve`, `deny`, and asking in place."""

import pytest
from harness import is_alive, until
from scripted_model import DONE, reply

from .readings import agent_steps, assert_refused, exported, go_on, listed, shown, told, turns
from .screen import Screen
from .scripts import RISKY, typing

BATCH = typing("echo a >> f", RISKY)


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
    assert ended.code == 4 and RISKY in text and f"deckhand approve {run_id}" in text


@pytest.mark.parametrize(("keys", "typed"), [("y\r", "a\n"), ("n\r", None)])
def test_on_a_terminal_the_question_is_asked_in_place(scratch, keys, typed):
    screen = Screen(
        scratch, "run", "Task.", "--model", "openai/m", "--base-url", scratch.model(BATCH, DONE).url
    )
    screen.await_text("[y")
    assert RISKY in screen.text and scratch.read("f") is None
    screen.press(keys)
    assert screen.wait() == 0 and scratch.read("f") == typed


def test_ctrl_c_at_the_question_types_nothing(scratch):
    screen = Screen(
        scratch, "run", "Task.", "--model", "openai/m", "--base-url", scratch.model(BATCH, DONE).url
    )
    screen.await_text("[y")
    screen.press("\x03")
    assert screen.wait() in (4, 130) and scratch.read("f") is None
    assert listed(scratch)[0]["resumable"]


def test_the_question_shows_a_long_batch_whole(scratch):
    lines = [f"echo line{n}" for n in range(60)]
    batch = typing("\n".join([*lines[:30], f"echo {'x' * 500}; {RISKY}; echo {'y' * 500}", *lines[30:]]))
    screen = Screen(
        scratch, "run", "Task.", "--model", "openai/m", "--base-url", scratch.model(batch, DONE).url
    )
    screen.await_text("[y")
    assert all(line in screen.text for line in lines) and f"x; {RISKY}; echo y" in screen.text
    screen.press("n\r")
    assert screen.wait() == 0
