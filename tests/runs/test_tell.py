"""`deckhand tell`: a message for a run that is under way."""

import threading

import pytest
from harness import until
from scripted_model import DONE

from .readings import assert_calls_are_answered, assert_refused, await_file, exported, go_on, listed, told
from .scripts import BLOCK, held, in_dialect, typing


@pytest.mark.parametrize("dialect", ["json", "tools"])
def test_messages_reach_the_next_step_in_order_and_interrupt_nothing(scratch, dialect):
    model = scratch.model(in_dialect(dialect, f"{BLOCK}; echo n$((6*7))"), in_dialect(dialect, done=True))
    running = scratch.start_run(model, "--dialect", dialect)
    await_file(scratch, "started")
    scratch.deckhand("tell", "last", "Use uv.").ok()
    scratch.deckhand("tell", "last", "Not", "pip.").ok()
    (scratch.work / "go").touch()
    result = running.wait().expect("completed")

    news = told(model, 1)
    assert news.index("n42") < news.index("Use uv.") < news.index("Not pip.")
    assert str(model.requests[-1].body["messages"]).count("Use uv.") == 1
    assert_calls_are_answered(model.requests[-1])
    users = [step["message"] for step in exported(scratch, result)["steps"] if step["source"] == "user"]
    assert sum("Use uv." in message for message in users) == 1


def test_a_message_during_the_last_claim_keeps_the_run_from_ending_without_it(scratch):
    release = threading.Event()
    model = scratch.model(DONE, held(release, DONE), typing("touch heard"), DONE)
    running = scratch.start_run(model)
    until(lambda: len(model.requests) == 2, "the second claim")
    scratch.deckhand("tell", "last", "One more thing.").ok()
    release.set()
    running.wait().expect("completed")
    assert "One more thing." in told(model, 2) and scratch.read("heard") == ""


def test_a_message_that_comes_too_late_waits_for_a_resume(scratch):
    model = scratch.model(DONE)
    running = scratch.start_run(model, "--check", BLOCK)
    await_file(scratch, "started")
    scratch.deckhand("tell", "last", "Too late.").ok()
    (scratch.work / "go").touch()
    result = running.wait().expect("completed")
    assert result["resumable"] and "has not had" in result["warnings"][0]
    go_on(scratch, "resume", result).expect("completed")
    assert "Too late." in told(model, 2)


def test_a_message_outlives_the_process_that_drove_the_run(scratch):
    model = scratch.model(typing(BLOCK), DONE)
    running = scratch.start_run(model)
    await_file(scratch, "started")
    scratch.deckhand("tell", "last", "Use uv.").ok()
    running.kill()
    (scratch.work / "go").touch()
    go_on(scratch, "resume", listed(scratch)[0]).expect("completed")
    assert told(model, 1).count("Use uv.") == 1


def test_a_key_in_a_message_is_not_stored_or_sent(scratch):
    key = "sk-proj-8f3Kq9ZxV2mN7bR4tY6wE1uI5oP0aS"
    scratch.env["OPENAI_API_KEY"] = key
    model = scratch.model(typing(BLOCK), DONE)
    running = scratch.start_run(model)
    await_file(scratch, "started")
    assert "warning" in scratch.deckhand("tell", "last", f"Use {key}.").ok().stderr
    (scratch.work / "go").touch()
    running.wait().ok()
    stored = b"".join(path.read_bytes() for path in scratch.state.glob("journal.db*"))
    assert key not in told(model, 1) and key.encode() not in stored


def test_a_stopped_run_and_an_empty_message_are_refused(scratch):
    scratch.run(scratch.model(DONE)).ok()
    assert_refused(scratch.deckhand("tell", "last", "Hello."), "has stopped", "resume")
    assert_refused(scratch.deckhand("tell", "last", " "), "empty")
