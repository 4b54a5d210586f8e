"""A cancel is true: it is never lost, works in every phase of a run, and says what it could not do."""

import signal

import pytest
from harness import BIN, is_alive, until
from scripted_model import DONE, reply

from .readings import await_file, await_pid, go_on, listed, shown
from .scripts import BLOCK, NOOP, typing

ENDLESS = reply(("sh -c 'echo $$ > pid; exec sleep 600'\n", 300))
RACES = 6


def leave_a_command_running(scratch, *flags):
    """Returns a run that has stopped, and the id of the process that its terminal still runs."""
    ended = scratch.run(scratch.model(ENDLESS), "--max-command-time", "300ms", *flags)
    return ended.expect("incomplete", "tool_timeout"), await_pid(scratch, "pid")


def login(scratch):
    """The flags for an executor behind a command, which first runs the file `delay` if there is one."""
    script = scratch.home / "login"
    delay = scratch.work / "delay"
    script.write_text(
        f"cd {scratch.work}\n[ -e {delay} ] && . {delay} < /dev/null\nexec {BIN}/deckhand-executor stdio\n"
    )
    return ["--executor", f"exec:sh {script}", "--workdir", scratch.work]


def cancel(scratch, result):
    return go_on(scratch, "cancel", result).ok().json


def test_a_cancel_beside_an_approval_is_not_lost_and_cuts_no_command_that_goes_on(scratch):
    # The second batch waits for approval too, so the run cannot complete before the cancel comes.
    model = scratch.model(typing("sleep 0.2; echo whole-$((6*7))"), NOOP)
    for race in range(RACES):
        waiting = scratch.run(model, "--confirm", "always").expect("awaiting_confirm")
        verbs = ["approve", "cancel"] if race % 2 else ["cancel", "approve"]
        racers = {verb: scratch.start(verb, waiting["run_id"], "--json") for verb in verbs}
        assert racers["cancel"].wait().ok().json["run_outcome"] == "cancelled"
        assert racers["approve"].wait().code in (2, 4, 130)
        assert shown(scratch, waiting)["run_outcome"] == "cancelled"
    assert all("whole-42" in request.shown for request in model.requests if request.turn == 1)


def test_a_cancel_over_a_slow_login_interrupts_the_command(scratch):
    stopped, pid = leave_a_command_running(scratch, *login(scratch))
    (scratch.work / "delay").write_text("sleep 3")
    result = cancel(scratch, stopped)
    assert result["run_outcome"] == "cancelled" and not result.get("warnings")
    until(lambda: not is_alive(pid), "the command to be interrupted")


def test_a_cancel_whose_process_is_killed_is_finished_by_the_next_command(scratch):
    stopped, pid = leave_a_command_running(scratch, *login(scratch))
    (scratch.work / "delay").write_text(BLOCK)
    cancelling = scratch.start("cancel", stopped["run_id"])
    await_file(scratch, "started")
    cancelling.kill()
    (scratch.work / "go").touch()
    assert is_alive(pid)
    (result,) = listed(scratch)
    assert result["run_outcome"] == "cancelled" and not result.get("warnings")
    until(lambda: not is_alive(pid), "the command to be interrupted")


def assert_says_that_it_did_not_interrupt(result):
    (warning,) = result["warnings"]
    assert result["run_outcome"] == "cancelled"
    assert "may still be running" in warning and warning in result["detail"]


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "dead"])
def test_a_cancel_that_cannot_reach_the_terminal_says_so(scratch, number):
    executor = scratch.serve("executor")
    stopped, _ = leave_a_command_running(scratch, "--executor", executor.address, "--call-timeout", "2s")
    executor.signal(number)
    assert_says_that_it_did_not_interrupt(cancel(scratch, stopped))
    assert_says_that_it_did_not_interrupt(shown(scratch, stopped))


def test_ctrl_c_with_a_frozen_executor_says_that_the_command_may_go_on(scratch):
    executor = scratch.serve("executor")
    run = scratch.start_run(scratch.model(ENDLESS), "--executor", executor.address, "--call-timeout", "2s")
    await_pid(scratch, "pid")
    executor.signal(signal.SIGSTOP)
    run.signal(signal.SIGINT)
    assert_says_that_it_did_not_interrupt(run.wait().expect("cancelled"))


@pytest.mark.parametrize("flag", ["--setup", "--check"])
def test_a_cancel_kills_a_script_and_a_resume_runs_it_anew(scratch, flag):
    script = f"echo began >> log; echo $$ > pid; {BLOCK}; echo ended >> log"
    run = scratch.start_run(scratch.model(DONE), flag, script)
    pid = await_pid(scratch, "pid")
    assert cancel(scratch, listed(scratch)[0])["run_outcome"] == "cancelled"
    cancelled = run.wait().expect("cancelled")
    assert cancelled["resumable"] and cancelled["check_passed"] is None
    until(lambda: not is_alive(pid), "the script to be killed")

    (scratch.work / "go").touch()
    result = go_on(scratch, "resume", cancelled).expect("completed")
    assert scratch.read("log") == "began\nbegan\nended\n"
    assert result["check_passed"] is (True if flag == "--check" else None)
