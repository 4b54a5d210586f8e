"""`kill -9` at random moments loses no step and types nothing twice.

DECKHAND_KILLS sets how many kills land (200 for a soak), and DECKHAND_SEED the moments.
"""

import os
import random
import subprocess

import pytest
from harness import Scratch, until

from .readings import agent_steps, assert_calls_are_answered, exported, listed, observation
from .scripts import in_dialect

KILLS = int(os.environ.get("DECKHAND_KILLS", "12"))
SEED = int(os.environ.get("DECKHAND_SEED", "1"))
STEPS = 12


def run_under_fire(scratch: Scratch, dialect: str, chance: random.Random) -> int:
    """Takes one run to its end, checks it, and returns how many times it was killed."""
    batches = [[f"echo {n}a >> f; echo out$(({n}+100))", f"sleep 0.02; echo {n}b >> f"] for n in range(STEPS)]
    model = scratch.model(*(in_dialect(dialect, *batch) for batch in batches), in_dialect(dialect, done=True))
    flags = ["--dialect", dialect, "--price", "input=3,output=15", "--request-id", "the-run"]
    kills, result, asked_again = 0, None, 0
    while not result or result["run_outcome"] != "completed":
        calls = len(model.requests)
        process = scratch.start("resume", result["run_id"]) if result else scratch.start_run(model, *flags)
        # Most kills are timed from a model call, so that they land in the loop however slow the machine is.
        if chance.random() < 0.75:
            until(lambda: len(model.requests) > calls or process.popen.poll() is not None, "a call")  # noqa: B023
        try:
            assert process.popen.wait(chance.uniform(0, 0.15)) == 0, process.stderr
        except subprocess.TimeoutExpired:
            process.kill()
            kills += 1
        journaled = result["steps_used"] if result else 0
        asked_again += sum(request.turn < journaled for request in model.requests[calls:])
        (result,) = listed(scratch) or [None]
        if result and result["run_outcome"] != "completed":
            assert (result["incomplete_reason"], result["resumable"]) == ("connection_lost", True), result
            assert result["steps_used"] >= max((request.turn for request in model.requests), default=0)

    assert scratch.read("f").split() == [f"{n}{part}" for n in range(STEPS) for part in "ab"]
    assert not asked_again, "a journaled reply was asked for again"
    steps = agent_steps(exported(scratch, result))
    assert len(steps) == result["steps_used"] == STEPS + 2
    assert all(f"out{n + 100}" in observation(steps[n]) for n in range(STEPS))
    for total in ("prompt_tokens", "completion_tokens", "cost_usd"):
        assert result[total] == pytest.approx(sum(step["metrics"][total] for step in steps))
    final = model.requests[-1].body["messages"]
    for request in model.requests:
        assert request.body["messages"] == final[: len(request.body["messages"])]
        assert_calls_are_answered(request)
    return kills


@pytest.mark.timeout(300 + 5 * KILLS)
def test_kills_lose_no_step_and_type_nothing_twice():
    chance, kills = random.Random(SEED), 0
    while kills < KILLS:
        with Scratch() as scratch:
            kills += run_under_fire(scratch, chance.choice(["json", "xml", "tools"]), chance)
    print(f"{kills} kills")
