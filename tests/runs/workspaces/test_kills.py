"""Killing the agent or the executor during a checkpoint, an apply or a clean-up loses nothing."""

import contextlib
import threading
import time

import pytest
from harness import until
from scripted_model import DONE

from ..readings import go_on, listed, news
from ..scripts import held, in_order, typing
from .driving import (
    SANDBOX,
    apply,
    changed,
    live_sandboxes,
    output_in_fork,
    run_steps,
    stored_bytes,
    tree,
    write,
)

MIB = 1 << 20
FILES = 2000


def at_once(condition, what):
    """As `until`, with no pause, for a state that does not last."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError):
            if condition():
                return
    raise TimeoutError(what)


def kill(scratch, victim, agent):
    if victim == "executor":
        scratch.kill_detached_executors()
    else:
        agent.kill()


@pytest.mark.parametrize("victim", ["agent", "executor"])
def test_during_a_checkpoint(scratch, victim):
    release = threading.Event()
    large = "head -c 60M /dev/urandom > large; md5sum large > sum"
    model = scratch.model(in_order(typing("echo 1 > a"), typing(large), held(release, typing("true")), DONE))
    run = scratch.start_run(model, *SANDBOX)
    at_once(lambda: stored_bytes(scratch) > MIB, "the first pack")
    kill(scratch, victim, run)
    assert stored_bytes(scratch) < 60 * MIB, "the kill came too late"
    release.set()
    if victim == "agent":
        result = go_on(scratch, "resume", listed(scratch)[0]).expect("completed")
        assert output_in_fork(scratch, result, 2, "cat a; md5sum -c sum") == ["1", "large: OK"]
        assert stored_bytes(scratch) < 80 * MIB
    else:
        assert changed(run.wait().expect("completed")) == {"a": "added"}
        assert "is lost" in news(model.requests[3]) and large in news(model.requests[3])


@pytest.mark.parametrize("victim", ["agent", "executor"])
@pytest.mark.parametrize("phase", ["staging", "renaming"])
def test_during_an_apply(scratch, victim, phase):
    names = [f"{number:04}" for number in range(FILES)]
    write(scratch.work, dict.fromkeys(names, "old\n"))
    result = run_steps(scratch, "for name in *; do echo new $name > $name; done")
    applying = scratch.start("apply", result["run_id"])
    has_begun = {
        "staging": (scratch.work / ".deckhand-apply").exists,
        "renaming": lambda: scratch.read("0000") != "old\n",
    }
    at_once(has_begun[phase], phase)
    kill(scratch, victim, applying)
    applying.wait()
    assert all(scratch.read(name) in ("old\n", f"new {name}\n") for name in names)
    apply(scratch, result).ok()
    assert {name: content for name, (_, content) in tree(scratch.work).items()} == {
        name: f"new {name}\n".encode() for name in names
    }


def test_during_the_clean_up_of_blobs(scratch):
    original = run_steps(
        scratch, *(f"head -c 5000 /dev/urandom > {n}; md5sum {n} >> sums" for n in range(60))
    )
    fork = go_on(scratch, "fork", original, "--at-step", 10).expect("completed")
    before = stored_bytes(scratch)
    deleting = scratch.start("delete", original["run_id"])
    at_once(lambda: stored_bytes(scratch) < before, "the first removal")
    deleting.kill()
    scratch.deckhand("delete", run_steps(scratch)["run_id"]).ok()
    assert output_in_fork(scratch, fork, 10, "md5sum -c sums | grep -c OK") == ["10"]
    assert stored_bytes(scratch) < before / 3


def test_the_next_executor_sweeps_up_after_a_killed_one_and_spares_a_live_sandbox(scratch):
    other = scratch.serve("executor")
    flags = (*SANDBOX, "--keep", "--executor", other.address, "--workdir", scratch.work)
    run_steps(scratch, "echo 1 > a", flags=flags)
    live = live_sandboxes(scratch)
    run_steps(scratch, "echo 2 > b", flags=(*SANDBOX, "--keep"))

    def is_swept():
        scratch.kill_detached_executors()
        run_steps(scratch)
        return live_sandboxes(scratch) == live

    until(is_swept, "the sweep")
