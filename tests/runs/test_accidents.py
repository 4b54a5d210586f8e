"""The model cannot end its own run by accident."""

import signal
from pathlib import Path

from scripted_model import DONE

from .readings import await_file, go_on, told, valid
from .scripts import BLOCK, typing

# The keeper's parent.
TMUX = "$(ps -o ppid= $PPID)"


def test_no_command_line_of_deckhands_holds_the_task_or_the_word_serve(scratch):
    run = scratch.start_run(scratch.model(typing(BLOCK), DONE), task="Restart tide_worker.")
    await_file(scratch, "started")
    titles = [Path(f"/proc/{pid}/cmdline").read_text() for pid in (run.pid, *scratch.detached_executors())]
    assert [title.rstrip("\0") for title in titles] == ["deckhand", "deckhand"]


def test_sigterm_leaves_a_local_run_to_be_resumed_with_its_command_still_running(scratch):
    model = scratch.model(typing(f"{BLOCK}; echo $((9*9))"), DONE)
    run = scratch.start_run(model, "--trajectory", "t.json")
    await_file(scratch, "started")
    run.signal(signal.SIGTERM)
    result = run.wait().expect("incomplete", "connection_lost")
    assert "SIGTERM" in run.stderr
    assert valid(scratch.work / "t.json")["extra"]["run_outcome"] == "incomplete"
    (scratch.work / "go").touch()
    go_on(scratch, "resume", result).expect("completed")
    assert "\n81\n" in told(model, 1)


def test_after_tmux_is_killed_the_rest_of_the_batch_is_dropped_and_the_run_goes_on(scratch):
    model = scratch.model(typing(f"kill {TMUX}; sleep 600", "touch dropped"), typing("touch alive"), DONE)
    scratch.run(model, "--setup", "echo once >> setup", "--check", "test -e alive").expect("completed")
    assert "this is a new terminal" in told(model, 1) and "was not typed" in told(model, 1)
    assert [scratch.read(name) for name in ("dropped", "alive", "setup")] == [None, "", "once\n"]
