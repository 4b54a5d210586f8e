"""`pip install` is enough: away from the checkout, on a machine with no tmux and no other Deckhand."""

import os
import shutil
import signal
import subprocess
import sys

from harness import BIN, REPOSITORY, is_alive, until

from .manual import blocks
from .scripts import ANSWER


def test_the_installed_wheel_runs_a_task(scratch, outside):
    venv, programs, built = scratch.root / "venv", scratch.root / "bin", scratch.root / "built"
    # Compressing a debug build's symbols would take most of the test's time.
    built.mkdir()
    subprocess.run(["strip", "-o", built / "deckhand", BIN / "deckhand"], check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    ((install, _),) = blocks("python.md", "sh")
    building = {"DECKHAND_BIN": str(built), "DECKHAND_TOOLS": scratch.env["DECKHAND_TOOLS"]}
    path = {"PATH": f"{venv}/bin:{outside['PATH']}"}
    subprocess.run(["bash", "-ec", install], cwd=REPOSITORY, env=outside | building | path, check=True)
    shutil.rmtree(built)

    programs.mkdir()
    (programs / "bash").symlink_to(shutil.which("bash"))
    model = scratch.model(*ANSWER)
    env = dict.fromkeys(["DECKHAND_BIN", "DECKHAND_TOOLS", "PYTHONPATH"])
    env |= {"PATH": f"{venv}/bin:{programs}", "DECKHAND_ENDPOINT": f"openai={model.url}"}
    code, printed = blocks("python.md", "python")[0]
    assert scratch.spawn(venv / "bin/python", "-c", code, env=env).wait().ok().stdout == printed
    assert scratch.read("answer.txt") == "42\n"

    (scratch.work / "answer.txt").unlink()
    # So that the command has to find a tmux too.
    (executor,) = scratch.detached_executors()
    os.kill(executor, signal.SIGKILL)
    until(lambda: not is_alive(executor), "the executor to end")
    flags = ("--model", "openai/scripted", "--base-url", model.url, "--json")
    scratch.spawn(venv / "bin/deckhand", "run", "Answer.", *flags, env=env).wait().expect("completed")
    assert scratch.read("answer.txt") == "42\n"


def test_no_wheel_is_built_without_the_programs(scratch):
    command = (sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch.work)
    ended = scratch.spawn(
        *command, cwd=REPOSITORY / "clients/python", env={"DECKHAND_BIN": str(scratch.home)}
    )
    assert "set DECKHAND_BIN" in ended.wait().stderr
    assert list(scratch.work.iterdir()) == []
