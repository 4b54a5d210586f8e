"""Executors reached through a command's pipes: a real sshd, and a bubblewrap sandbox."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import Ended, Scratch, is_alive, until
from scripted_model import DONE, ScriptedModel
from sshd import Sshd

from .manual import example
from .scripts import Gate, Held, note, typing
from .team import Team

EXECUTOR = "exec:ssh -o BatchMode=yes build-host deckhand-executor stdio"
INTERRUPTED = (
    typing(note("a"), f"{note('b')}; {Gate.WAIT}; echo unseen-$((6*7))", note("c")),
    typing(note("d")),
)


@pytest.fixture
def sshd(scratch: Scratch) -> Sshd:
    """Also puts an `ssh` on PATH that uses the server's configuration, and notes each process's id."""
    server, wrapper = Sshd(scratch), scratch.root / "ssh/bin/ssh"
    wrapper.parent.mkdir()
    real = f'{shutil.which("ssh")} -F {server.config} "$@"'
    wrapper.write_text(f"#!/bin/sh\necho $$ >> {scratch.work}/clients\nexec {real}\n")
    wrapper.chmod(0o755)
    scratch.env["PATH"] = f"{wrapper.parent}:{scratch.env['PATH']}"
    return server


def clients(scratch: Scratch) -> list[int]:
    return [int(pid) for pid in scratch.read("clients").split()]


def remote(scratch: Scratch) -> tuple[str | Path, ...]:
    return "--executor", EXECUTOR, "--workdir", scratch.work, "--env", "RUN=run"


def follow_manual(scratch: Scratch, heading: str, model: ScriptedModel) -> Ended:
    env = {
        "DECKHAND_MODEL": "openai/scripted",
        "DECKHAND_BASE_URL": model.url,
        "OPENAI_API_KEY": "the-model-s-key",
    }
    return scratch.spawn("bash", "-ec", example(heading), env=env).wait()


def test_the_manual_s_ssh_example_runs_on_the_other_side_and_carries_files(scratch: Scratch, sshd: Sshd):
    (scratch.work / "project").mkdir()
    (scratch.work / "project/in.txt").write_text("carried\n")
    model = scratch.model(typing("{ cat project/in.txt; env; } > report.txt"), DONE)
    # sshd starts a command in the user's real home, which is no place for a test's files.
    scratch.env["DECKHAND_WORKDIR"] = str(scratch.home)
    follow_manual(scratch, "SSH", model).ok()

    report = scratch.read("report.txt")
    assert report.startswith("carried\n") and "SSH_CONNECTION=127.0.0.1" in report
    assert "the-model-s-key" not in report
    until(lambda: not any(map(is_alive, clients(scratch))), "ssh to exit")


@pytest.mark.parametrize("during", ["a command", "a model call"])
def test_a_broken_pipe_is_made_again_to_the_same_shell(team: Team, sshd: Sshd, gate: Gate, during: str):
    scratch, thinking = team.scratch, Held(INTERRUPTED[1])
    team.script(INTERRUPTED[0], thinking)
    running = scratch.start_run(team.model, *remote(scratch))
    if during == "a model call":
        gate.open()
    (gate if during == "a command" else thinking).reached()
    before = clients(scratch)
    os.kill(before[-1], signal.SIGKILL)
    gate.open()
    thinking.release()

    running.wait().expect("completed")
    assert len(clients(scratch)) > len(before)
    assert team.ledger() == list("abcd")
    assert team.model.requests[1].shown.count("unseen-42") == 1


def test_a_run_over_ssh_is_resumed_in_the_same_shell_after_its_client_is_killed(
    team: Team, sshd: Sshd, gate: Gate
):
    scratch = team.scratch
    team.script(*INTERRUPTED)
    running = scratch.start_run(team.model, *remote(scratch))
    gate.reached()
    running.kill()
    until(lambda: not any(map(is_alive, clients(scratch))), "ssh to exit")
    gate.open()
    run = scratch.deckhand("list", "--json").json["runs"][0]["run_id"]
    scratch.deckhand("resume", run, "--json").expect("completed")
    assert team.ledger() == list("abcd")


def test_a_refused_login_is_reported_in_ssh_s_own_words(scratch: Scratch, sshd: Sshd):
    sshd.authorized_keys.write_text("")
    result = scratch.run(scratch.model(DONE), *remote(scratch)).expect("failed", "no_terminal")
    assert "Permission denied" in result["detail"]


def test_an_operator_can_put_an_ssh_host_in_the_pool(team: Team, sshd: Sshd):
    team.script(typing("echo $SSH_CONNECTION > connection"))
    api = team.agent(pool=EXECUTOR).api
    api.expect(api.start(workdir=str(team.scratch.work)))
    assert team.scratch.read("connection").startswith("127.0.0.1 ")


def test_a_run_in_a_sandbox_of_the_users_own_is_resumed_in_a_new_terminal(scratch: Scratch):
    """The executor ends with the command's pipes, as it does in `docker run -i`."""
    sandbox = "exec:bwrap --unshare-pid --die-with-parent --dev-bind / / --proc /proc deckhand-executor stdio"
    model = scratch.model(typing("touch before"), typing("mv before after"), DONE)
    flags = ["--executor", sandbox, "--workdir", scratch.work, "--max-steps", 1]
    run = scratch.run(model, *flags).expect("incomplete", "max_steps")["run_id"]
    scratch.deckhand("resume", run, "--max-steps", 9, "--json", cwd=scratch.home).expect("completed")
    assert "new terminal" in model.requests[1].shown
    assert scratch.read("after") == ""


def test_a_sandbox_over_ssh_is_applied_on_its_host(scratch: Scratch, sshd: Sshd):
    flags = [*remote(scratch), "--sandbox", "--network", "none"]
    result = scratch.run(scratch.model(typing("echo 1 > made"), DONE), *flags).expect("completed")
    assert scratch.read("made") is None
    scratch.deckhand("apply", result["run_id"]).ok()
    assert scratch.read("made") == "1\n"
