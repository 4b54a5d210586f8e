"""A run with checkpoints outlives its executor."""

import signal
import threading

import pytest
from harness import until
from scripted_model import DONE

from ..readings import go_on, news, shown, told
from ..scripts import NOOP, held, in_order, typing
from .driving import SANDBOX, changed, write

BEGIN = typing("mkdir d; cd d; export X=x1; echo f1 > f")
READ_BACK = typing("echo $(cat f) $X $(basename $PWD)")
both_kinds = pytest.mark.parametrize(
    "kind", [SANDBOX, ("--checkpoint", "on")], ids=["sandbox", "checkpoint on"]
)


class Pool:
    """A service with two executors. The first gets the run, since the spare is not up yet."""

    def __init__(self, scratch, model):
        self.scratch = scratch
        self.first = scratch.serve("executor")
        self._spare = f"unix:{scratch.root}/spare.sock"
        executors = ["--executor", self.first.address, "--executor", self._spare]
        self.server = (
            "--server",
            scratch.serve("agent", *executors, "--endpoint", f"openai={model.url}").address,
        )

    def start_run(self, *flags):
        flags = ["--model", "openai/m", "--workdir", self.scratch.work, "--json", *self.server, *flags]
        return self.scratch.start("run", "Task.", *flags)

    def add_spare(self):
        self.scratch.serve("executor", listen=self._spare)


def await_call(model, count):
    until(lambda: len(model.requests) >= count, f"call {count}")


@both_kinds
def test_it_goes_on_from_its_last_step_and_the_lost_batch_is_not_typed_again(scratch, kind):
    release = threading.Event()
    model = scratch.model(BEGIN, NOOP, held(release, typing("echo again >> f")), READ_BACK, DONE)
    pool = Pool(scratch, model)
    run = pool.start_run(*kind)
    await_call(model, 3)
    pool.add_spare()
    pool.first.kill()
    release.set()
    run.wait().expect("completed")
    assert "new terminal" in told(model, 3) and "echo again >> f" in told(model, 3)
    assert "\nf1 x1 d\n" in told(model, 4)


@both_kinds
def test_a_draining_executor_hands_over_between_steps_and_exits(scratch, kind):
    release = threading.Event()
    model = scratch.model(BEGIN, held(release, typing("echo f2 >> f")), READ_BACK, DONE)
    pool = Pool(scratch, model)
    run = pool.start_run(*kind)
    await_call(model, 2)
    pool.add_spare()
    pool.first.signal(signal.SIGTERM)
    until(lambda: "drain" in pool.first.stderr, "the drain")
    release.set()
    run.wait().expect("completed")
    assert pool.first.wait().code == 0
    assert "new terminal" in told(model, 2) and "lost" not in told(model, 2)
    assert "\nf1 f2 x1 d\n" in told(model, 3)


def test_a_run_with_a_live_job_stays_until_the_job_ends(scratch):
    release = threading.Event()
    model = scratch.model(typing("sleep 600 &"), held(release, NOOP), typing("kill %1; wait"), NOOP, DONE)
    pool = Pool(scratch, model)
    run = pool.start_run(*SANDBOX)
    await_call(model, 2)
    pool.add_spare()
    pool.first.signal(signal.SIGTERM)
    until(lambda: "drain" in pool.first.stderr, "the drain")
    release.set()
    run.wait().expect("completed")
    assert ["new terminal" in told(model, turn) for turn in (2, 3)] == [False, True]


def test_it_is_not_moved_onto_another_base_until_a_person_says_so(scratch):
    release = threading.Event()
    model = scratch.model(BEGIN, NOOP, held(release, NOOP), READ_BACK, DONE)
    pool = Pool(scratch, model)
    run = pool.start_run(*SANDBOX)
    await_call(model, 3)
    write(scratch.work, {"more": ""})
    pool.add_spare()
    pool.first.kill()
    release.set()
    result = run.wait().expect("incomplete", "connection_lost")
    assert "was not moved" in result["detail"]
    resumed = go_on(scratch, "resume", result, *pool.server).expect("completed")
    assert "not exactly" in resumed["warnings"][0] and "\nf1 x1 d\n" in told(model, 4)


def test_a_batch_that_was_approved_for_a_lost_terminal_is_dropped(scratch):
    model = scratch.model(in_order(typing("echo 1 > a"), typing("echo 2 > b"), DONE))
    result = scratch.run(model, *SANDBOX, "--confirm", "always").expect("awaiting_confirm")
    go_on(scratch, "approve", result).expect("awaiting_confirm")
    scratch.kill_detached_executors()
    assert changed(go_on(scratch, "approve", result).expect("completed")) == {"a": "added"}
    assert "dropped untyped" in news(model.requests[2]) and shown(scratch, result)["steps_used"] == 4


def test_a_local_run_gets_a_new_executor(scratch):
    release = threading.Event()
    model = scratch.model(BEGIN, NOOP, held(release, NOOP), READ_BACK, DONE)
    run = scratch.start_run(model, *SANDBOX)
    await_call(model, 3)
    scratch.kill_detached_executors()
    release.set()
    run.wait().expect("completed")
    assert "\nf1 x1 d\n" in told(model, 4)
