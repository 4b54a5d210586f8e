"""A stopped run goes on from where it was, or is forked."""

import contextlib
import os
import signal
import socket
import threading
from itertools import pairwise

import pytest
from harness import is_alive, until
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
from .scripts import BLOCK, NOOP, RISKY, held, in_dialect, in_order, typing


@pytest.mark.parametrize("dialect", ["json", "xml", "tools"])
def test_a_run_stopped_after_every_step_keeps_its_history_shell_and_claim(scratch, dialect):
    lines = ["X=n$((6*7))", "echo $X >> f"]
    model = scratch.model(*(in_dialect(dialect, line) for line in lines), in_dialect(dialect, done=True))
    first = scratch.run(model, "--dialect", dialect, "--max-steps", 1).json
    for budget in (2, 3):
        go_on(scratch, "resume", first, "--max-steps", budget).expect("incomplete", "max_steps")
    last = go_on(scratch, "resume", first, "--max-steps", 4).expect("completed")
    assert scratch.read("f") == "n42\n" and turns(model) == [0, 1, 2, 3]
    assert (last["run_id"], last["session_id"]) == (first["run_id"], first["session_id"])
    for earlier, later in pairwise(model.requests):
        assert later.body["messages"][: len(earlier.body["messages"])] == earlier.body["messages"]
        assert_calls_are_answered(later)


def test_a_killed_run_is_listed_as_lost_and_resumes_in_the_middle_of_its_batch(scratch):
    model = scratch.model(typing(f"echo a >> f; {BLOCK}; echo n$((6*7))", "echo b >> f"), DONE)
    run = scratch.start_run(model)
    await_file(scratch, "started")
    (running,) = listed(scratch)
    assert (running["state"], running["run_outcome"], running["resumable"]) == ("running", None, False)
    run.kill()
    (lost,) = listed(scratch, "--outcome", "incomplete")
    assert (lost["state"], lost["incomplete_reason"], lost["resumable"]) == (
        "stopped",
        "connection_lost",
        True,
    )
    (scratch.work / "go").touch()
    go_on(scratch, "resume", lost).expect("completed")
    assert scratch.read("f") == "a\nb\n" and "n42" in told(model, 1) and turns(model) == [0, 1, 2]


def test_a_run_killed_in_its_setup_does_not_run_it_twice(scratch):
    run = scratch.start_run(scratch.model(DONE), "--setup", f"echo a >> f; {BLOCK}")
    await_file(scratch, "started")
    run.kill()
    (scratch.work / "go").touch()
    go_on(scratch, "resume", listed(scratch)[0]).expect("completed")
    assert scratch.read("f") == "a\n"


@pytest.mark.parametrize(
    ("budget", "log"),
    [(1, ["began", "ended"]), (9, ["began", "ended", "typed", "began", "ended"])],
    ids=["to the same ending", "with more steps"],
)
def test_a_run_killed_in_its_check_waits_for_that_check(scratch, budget, log):
    # The pause is the time in which a resume that did not wait would show.
    check = f"echo began >> log; [ -e go ] || {{ {BLOCK}; sleep 1; }}; echo ended >> log"
    model = scratch.model(NOOP, typing("echo typed >> log"), DONE)
    run = scratch.start_run(model, "--check", check, "--max-steps", 1)
    await_file(scratch, "started")
    run.kill()
    (lost,) = listed(scratch)
    resume = scratch.start("resume", lost["run_id"], "--max-steps", budget, "--json")
    until(lambda: shown(scratch, lost) != lost, "the resume to begin")
    (scratch.work / "go").touch()
    result = resume.wait().json
    assert result["run_outcome"] == ("incomplete" if budget == 1 else "completed")
    assert result["check_passed"] is True and scratch.read("log").split() == log


def test_after_the_executor_died_nothing_is_retyped_and_the_model_is_told(scratch):
    executor = scratch.serve("executor")
    address = executor.address
    model = scratch.model(typing(f"echo a >> f; {BLOCK}", "touch never"), typing("echo b >> f"), DONE)
    run = scratch.start_run(model, "--executor", address)
    await_file(scratch, "started")
    executor.kill()
    scratch.serve("executor", listen=address)
    lost = run.wait().expect("incomplete", "connection_lost")
    last = go_on(scratch, "resume", lost).expect("completed")
    assert scratch.read("f") == "a\nb\n" and scratch.read("never") is None
    assert "new terminal" in told(model, 1).lower() and "touch started" in told(model, 1)
    assert last["session_id"] != lost["session_id"]


def test_a_resume_after_the_grace_period_opens_a_new_terminal_in_the_same_folder(scratch):
    model = scratch.model(typing("echo $$ > shell"), typing("touch after"), DONE)
    first = scratch.run(model, "--max-steps", 1, "--grace", "100ms").json
    until(lambda: not is_alive(int(scratch.read("shell"))), "the grace period to end")
    go_on(scratch, "resume", first, "--max-steps", 9, cwd=scratch.home).expect("completed")
    assert "new terminal" in told(model, 1).lower() and scratch.read("after") == ""


def test_a_resume_starts_the_detached_executor_again(scratch):
    model = scratch.model(NOOP, DONE)
    first = scratch.run(model, "--max-steps", 1).json
    (pid,) = scratch.detached_executors()
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid), "the executor to end")
    go_on(scratch, "resume", first, "--max-steps", 9).expect("completed")
    assert "new terminal" in told(model, 1).lower()


class Cable:
    """Joins two Unix sockets, and can drop the connections that it carries."""

    def __init__(self, near: str, far: str) -> None:
        self.listener, self.far, self.ends = socket.socket(socket.AF_UNIX), far, []
        self.listener.bind(near)
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(self.far)
                self.ends += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def drop(self) -> None:
        ends, self.ends = self.ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.drop()


def test_a_dropped_connection_is_mended_without_the_run_stopping(scratch):
    executor, near = scratch.serve("executor"), f"{scratch.root}/cable.sock"
    with contextlib.closing(Cable(near, executor.address.removeprefix("unix:"))) as cable:

        def drop_between_steps(_):
            cable.drop()
            return typing("echo $X >> f")

        model = scratch.model(typing(f"X=c; echo a >> f; {BLOCK}", "echo b >> f"), drop_between_steps, DONE)
        run = scratch.start_run(model, "--executor", f"unix:{near}")
        await_file(scratch, "started")
        cable.drop()
        (scratch.work / "go").touch()
        run.wait().expect("completed")
    assert scratch.read("f") == "a\nb\nc\n" and "timed out" not in told(model, 1)


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ([{"status": 401}], "key_refused"),
        ([{"status": 400}], "bad_request"),
        (["prose"] * 5, "unusable_replies"),
    ],
    ids=["key", "request", "prose"],
)
def test_a_failed_run_goes_on_once_the_cause_is_gone(scratch, faults, reason):
    after = ["prose"] if reason == "unusable_replies" else []
    model = scratch.model(in_order(typing("echo a >> f"), *faults, *after, DONE))
    failed = scratch.run(model).expect("failed", reason)
    go_on(scratch, "resume", failed).expect("completed")
    assert scratch.read("f") == "a\n"


def test_a_message_steers_a_run_and_withdraws_its_claim(scratch):
    model = scratch.model(DONE)
    first = scratch.run(model, "--max-steps", 1).json
    last = go_on(scratch, "resume", first, "--max-steps", 9, "--message", "Also {this}.").expect("completed")
    assert "Also {this}." in told(model, 1) and last["steps_used"] == 3


def test_a_completed_run_needs_an_instruction_and_two_new_claims(scratch):
    model = scratch.model(DONE)
    first = scratch.run(model).expect("completed")
    assert_refused(go_on(scratch, "resume", first), "message")
    assert go_on(scratch, "resume", first, "--message", "Now this.").expect("completed")["steps_used"] == 4
    assert "Now this." in told(model, 2) and "new terminal" in told(model, 2).lower()


def test_another_model_gets_the_history_and_keeps_the_run(scratch):
    old, new = scratch.model(NOOP), scratch.model(NOOP, NOOP, DONE)
    first = scratch.run(old, "--max-steps", 1, "--temperature", 0.25).json
    go_on(scratch, "resume", first, "--max-steps", 2, "--model", "openai/other", "--base-url", new.url)
    last = go_on(scratch, "resume", first, "--max-steps", 9).expect("completed")
    assert turns(old) == [0] and turns(new) == [1, 2, 3]
    assert {(request.body["model"], request.body["temperature"]) for request in new.requests} == {
        ("other", 0.25)
    }
    names = [step["model_name"].rpartition("/")[2] for step in agent_steps(exported(scratch, last))]
    assert names == ["scripted", "other", "other", "other"]


def test_a_variable_gives_a_resume_its_budget_but_not_its_model_or_policy(scratch):
    model = scratch.model(NOOP, typing(RISKY))
    first = scratch.run(model, "--max-steps", 1).json
    env = {"DECKHAND_MAX_STEPS": "9", "DECKHAND_MODEL": "openai/other", "DECKHAND_CONFIRM": "never"}
    assert go_on(scratch, "resume", first, env=env).expect("awaiting_confirm")["model"] == first["model"]


def test_a_refused_resume_changes_nothing(scratch):
    first = scratch.run(scratch.model(NOOP), "--max-steps", 1).json
    assert_refused(go_on(scratch, "resume", first, "--max-steps", 9, "--max-cost", 1), "price")
    assert shown(scratch, first) == first


def test_a_second_driver_is_refused(scratch):
    model = scratch.model(typing(BLOCK), DONE)
    run = scratch.start_run(model)
    await_file(scratch, "started")
    (running,) = listed(scratch)
    assert_refused(go_on(scratch, "resume", running), running["run_id"])
    assert_refused(scratch.deckhand("delete", running["run_id"]), running["run_id"])
    (scratch.work / "go").touch()
    run.wait().expect("completed")
    assert turns(model) == [0, 1, 2]


def test_of_resumes_that_race_one_drives(scratch):
    release = threading.Event()
    model = scratch.model(NOOP, held(release, typing("echo a >> f")), DONE)
    first = scratch.run(model, "--max-steps", 1).json
    racers = [scratch.start("resume", first["run_id"], "--max-steps", 9, "--json") for _ in range(5)]
    until(lambda: sum(racer.popen.poll() is not None for racer in racers) == 4, "four to be refused")
    release.set()
    assert sorted(racer.wait().code for racer in racers) == [0, 2, 2, 2, 2]
    assert scratch.read("f") == "a\n" and turns(model) == [0, 1, 2, 3]
