"""Scripted rollouts, some with a fault: every prompt continues the last, and no fault counts as the model's.

DECKHAND_ROLLOUTS says how many. One in ten has a fault, and so do the first, until there is one of each kind.
"""

import asyncio
import collections
import importlib.metadata
import itertools
import os
import random
import runpy
import zlib

import pytest
from scripted_model import DONE, Request, ScriptedModel, reply

pytestmark = pytest.mark.anyio

ROLLOUTS = int(os.environ.get("DECKHAND_ROLLOUTS", 24))
AT_ONCE = 4

# Each fault, and the exception that it ends in. None means that the rollout is to be solved all the same.
FAULTS = {
    "a server down for good": "NetworkConnectionError",
    "a server down for one call": None,
    "every reply aborted": "ApiConnectionClosedError",
    "one reply aborted": None,
    "a dropped pipe": None,
    "a killed executor": "RuntimeRequestError",
}
VICTIMS = {"a dropped pipe": "(stdio|call)", "a killed executor": "*$"}
ENVIRONMENTS = ("bubblewrap:Piped", "bubblewrap:Bubblewrap")

UNUSABLE = ("", " \n", "Let me think.", '{"analysis": "é\u2028', "<think>\n\n</think>\n")
COMMANDS = 12

OPTIONS = {
    "collect_rollout_details": True,
    "enable_summarize": False,
    "model_info": {"max_input_tokens": 32768},
    "llm_kwargs": {"top_k": -1, "min_p": 0.0, "num_retries": 1},
}


def tokens(role: str, text: str) -> list[int]:
    """Any change to a message changes its ids."""
    data = text.encode()
    pieces = [role.encode(), *(data[start : start + 4] for start in range(0, len(data), 4)), b"<end>"]
    return [zlib.crc32(piece) % 200_000 for piece in pieces]


def script(chance: random.Random) -> list[str]:
    """Appends the numbers up to COMMANDS to a file, a few in each reply, among unusable replies."""
    replies = []
    numbers = iter(range(1, COMMANDS + 1))
    while batch := list(itertools.islice(numbers, chance.randint(1, 5))):
        replies += chance.sample(UNUSABLE, chance.randint(0, 2))
        replies.append(reply(*((f"echo {n} | tee -a log\n", 30) for n in batch)) + chance.choice(["", "\n"]))
    return [*replies, DONE, DONE]


class Policy:
    """Answers as vLLM does, and causes its fault at some step."""

    def __init__(self, seed: int, fault: str | None) -> None:
        self.chance = random.Random(seed)
        self.replies = script(self.chance)
        self.fault = fault
        self.faulty_step = self.chance.randrange(len(self.replies) - 1)
        self.has_failed = False
        self.killing = None
        self.loop = asyncio.get_running_loop()
        self.server = ScriptedModel(self.answer)
        self.environment = None

    def answer(self, request: Request) -> dict:
        is_first_try = request.turn == self.faulty_step and not self.has_failed
        self.has_failed |= request.turn == self.faulty_step
        if self.fault == "a server down for good" and is_first_try:
            self.server.__exit__()
        if self.fault in ("a server down for good", "a server down for one call") and is_first_try:
            return {"hang_up": True}
        if self.fault in VICTIMS and is_first_try:
            # It falls at any moment of the steps that follow.
            victim = f"^[^ ]*deckhand-executor {VICTIMS[self.fault]}"
            kill = f"sleep {self.chance.uniform(0, 0.05):.3f}; pkill -KILL -f '{victim}'"
            self.killing = asyncio.run_coroutine_threadsafe(self.environment.exec(kill), self.loop)
        elif self.killing and self.replies[request.turn] == DONE:
            self.killing.result()
        is_aborted = {"every reply aborted": self.has_failed, "one reply aborted": is_first_try}.get(
            self.fault
        )
        return self.completion(request, "abort" if is_aborted else "stop")

    def completion(self, request: Request, finish_reason: str) -> dict:
        text = self.replies[request.turn]
        if finish_reason == "abort":
            text = text[: len(text) // 2]
        opening, *sampled = tokens("assistant", text)
        history = (tokens(message["role"], message["content"]) for message in request.body["messages"])
        prompt = [*itertools.chain(*history), opening]
        choice = {
            "message": {"role": "assistant", "content": text},
            "finish_reason": finish_reason,
            "token_ids": sampled,
            "logprobs": {"content": [{"token": "t", "logprob": -(n % 8) / 4} for n in sampled]},
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(sampled)}
        return {"body": {"model": "m", "choices": [choice], "usage": usage, "prompt_token_ids": prompt}}


@pytest.fixture(scope="module")
def judge():
    """OpenEnv's checks on tokens. Its package cannot be imported beside Harbor, so they are run alone."""
    folder = importlib.metadata.distribution("openenv").locate_file("openenv/core/harness/capture")
    graphs, checks = (runpy.run_path(str(folder / name)) for name in ("graph.py", "validate.py"))

    def assert_trainable(rollout: dict) -> None:
        graph = graphs["RolloutGraph"]()
        turns = [rollout[name] for name in ("prompt_token_ids", "completion_token_ids", "logprobs")]
        for index, turn in enumerate(zip(*turns, strict=True)):
            assert checks["check_turn"](*turn, index=index).findings == []
            graph.add_turn(graphs["TurnNode"](str(index), *turn))
        # A prompt that does not begin with the last one and its reply would start a second sequence.
        (sequence,) = graph.sequences()
        assert sequence.n_trainable == sum(map(len, rollout["completion_token_ids"]))
        assert checks["check_sequence"](sequence).ok
        assert checks["check_rollout"](graph, expect_single_root=True).ok

    return assert_trainable


async def test_every_prompt_continues_the_last_and_no_fault_counts_as_the_models(trials, judge):
    trials.verify(f'[ "$(cat log)" = "$(seq {COMMANDS})" ]')
    cases = list(itertools.product(ENVIRONMENTS, FAULTS))
    faulty = max(ROLLOUTS // 10, len(cases))
    plans = [*itertools.islice(itertools.cycle(cases), faulty)]
    plans += [(ENVIRONMENTS[n % 2], None) for n in range(ROLLOUTS - faulty)]
    room = asyncio.Semaphore(AT_ONCE)
    endings = collections.Counter()

    async def roll_out(seed: int, environment: str, fault: str | None) -> None:
        async with room:
            policy = Policy(seed, fault)
            with policy.server:
                options = {**OPTIONS, "session_id": f"rollout-{seed}"}
                started = await trials.create(policy.server, {"import_path": environment}, kwargs=options)
                policy.environment = started.agent_environment
                trial = await trials.finish(started)
        result = trial.result
        exception = result.exception_info and result.exception_info.exception_type
        assert (exception, result.reward_valid) == (FAULTS.get(fault), not FAULTS.get(fault)), (seed, fault)
        assert exception or result.verifier_result.rewards == {"reward": 1}, (seed, fault)
        turns = 0
        for rollout in result.agent_result.rollout_details:
            judge(rollout)
            turns += len(rollout["logprobs"])
        assert turns == trial.metadata["n_episodes"] and (exception or turns == len(policy.replies))
        endings.update({(fault, exception): 1, "turns": turns})

    await asyncio.gather(*(roll_out(seed, *plan) for seed, plan in enumerate(plans)))
    print(endings)
