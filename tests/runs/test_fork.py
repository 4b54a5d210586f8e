"""A fork is a new run with another's first steps and a terminal of its own."""

import pytest
from scripted_model import DONE

from .readings import (
    agent_steps,
    assert_calls_are_answered,
    assert_refused,
    await_file,
    exported,
    go_on,
    listed,
    shown,
    told,
    turns,
)
from .scripts import BLOCK, NOOP, costing, in_order, tools, typing


@pytest.mark.parametrize("at", [0, 1, 2, None])
def test_a_fork_keeps_the_first_replies_in_a_new_terminal(scratch, at):
    model = scratch.model(typing("X=old; echo a >> f"), NOOP, typing('echo "[$X]" > g'), DONE)
    original = scratch.run(model, "--max-steps", 2, "--label", "k=v", "--trajectory", "t.json").json
    recorded, kept = scratch.read("t.json"), 2 if at is None else at
    flags = [] if at is None else ["--at-step", at]
    fork = go_on(scratch, "fork", original, "--max-steps", 9, "--message", "Differently.", *flags)
    result = fork.expect("completed")
    assert turns(model) == [0, 1, *range(kept, 5)] and "Differently." in told(model, kept)
    assert (result["forked_from"], result["labels"], result["steps_used"]) == (
        original["run_id"],
        {"k": "v"},
        5,
    )
    assert result["session_id"] != original["session_id"]
    if kept:
        assert "new terminal" in told(model, kept).lower()
        assert (scratch.read("f"), scratch.read("g")) == ("a\n", "[]\n")
    assert shown(scratch, original) == original and scratch.read("t.json") == recorded
    assert len(agent_steps(exported(scratch, result))) == 5


def test_a_fork_says_that_files_are_not_rewound(scratch):
    original = scratch.run(scratch.model(NOOP, DONE)).json
    assert "rewound" in scratch.deckhand("fork", original["run_id"], "--at-step", 1).ok().stderr


def test_a_fork_leaves_the_originals_terminal_and_outlives_its_deletion(scratch):
    model = scratch.model(typing("X=old"), typing('echo "[$X]" >> f'), DONE)
    original = scratch.run(model, "--max-steps", 1).json
    fork = go_on(scratch, "fork", original, "--max-steps", 9).expect("completed")
    go_on(scratch, "resume", original, "--max-steps", 9).expect("completed")
    assert scratch.read("f") == "[]\n[old]\n"
    scratch.deckhand("delete", original["run_id"]).ok()
    assert len(agent_steps(exported(scratch, fork))) == 4


def test_a_forks_totals_are_the_sum_of_its_steps(scratch):
    model = scratch.model(costing(NOOP, 100, 1), costing(NOOP, 200, 1), costing(DONE, 400, 1))
    fork = go_on(scratch, "fork", scratch.run(model).json, "--at-step", 1).expect("completed")
    assert fork["prompt_tokens"] == 1100


def test_a_fork_does_not_type_a_batch_that_awaited_approval(scratch):
    model = scratch.model(typing("touch never"), DONE)
    original = scratch.run(model, "--confirm", "always").expect("awaiting_confirm")
    go_on(scratch, "fork", original, "--confirm", "never").expect("completed")
    assert scratch.read("never") is None


def test_a_fork_past_the_last_step_is_refused(scratch):
    original = scratch.run(scratch.model(DONE)).json
    assert_refused(go_on(scratch, "fork", original, "--at-step", 3), "2")
    assert len(listed(scratch)) == 1


def test_a_fork_of_a_completed_run_asks_the_model_before_it_completes(scratch):
    model = scratch.model(DONE)
    fork = go_on(scratch, "fork", scratch.run(model).json).expect("completed")
    assert fork["steps_used"] == 3 and turns(model) == [0, 1, 2]


def test_a_run_can_be_forked_in_the_middle_of_a_batch(scratch):
    model = scratch.model(tools(f"echo a >> f; {BLOCK}", "echo b >> f"), tools(done=True))
    run = scratch.start_run(model, "--dialect", "tools")
    await_file(scratch, "started")
    go_on(scratch, "fork", listed(scratch)[0]).expect("completed")
    assert_calls_are_answered(model.requests[-1])
    assert scratch.read("f") == "a\n" and "may not have finished" in told(model, 1)
    (scratch.work / "go").touch()
    run.wait().expect("completed")
    assert scratch.read("f") == "a\nb\n"


def test_a_fork_of_a_fork_keeps_both_histories(scratch):
    model = scratch.model(in_order(typing("echo first"), typing("echo second"), DONE))
    first = scratch.run(model, "--max-steps", 1).json
    second = go_on(scratch, "fork", first, "--max-steps", 2).json
    third = go_on(scratch, "fork", second, "--max-steps", 9).expect("completed")
    assert third["forked_from"] == second["run_id"]
    replies = [message["content"] for message in model.requests[2].body["messages"][1::2]]
    assert replies == [typing("echo first"), typing("echo second")]


def test_a_repeated_request_finds_its_fork_when_the_original_is_gone(scratch):
    original = scratch.run(scratch.model(DONE)).json
    fork = go_on(scratch, "fork", original, "--request-id", "once").expect("completed")
    scratch.deckhand("delete", original["run_id"]).ok()
    assert go_on(scratch, "fork", original, "--request-id", "once").expect("completed") == fork
