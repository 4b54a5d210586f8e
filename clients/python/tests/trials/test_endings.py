"""How each ending reaches Harbor, and whether its reward then counts."""

import asyncio
import importlib.metadata
import os
import signal
import time

import pytest
from harness import until
from scripted_model import DONE, reply

from deckhand import Result
from deckhand.harbor import endings
from deckhand.local import LocalService
from deckhand.sandbox import bridge, faults, unattended
from deckhand.v1 import agent_pb2

from ..scripts import AWAIT_SERVER, SERVE_TOTAL

pytestmark = pytest.mark.anyio

each_transport = pytest.mark.parametrize(
    "environment", [{}, {"import_path": "bubblewrap:Piped"}], ids=["commands", "pipe"]
)

# Harbor 0.25 runs no verifier after an overflow, and counts no reward after an exit code.
UNCOUNTED = {}
if importlib.metadata.version("harbor").startswith("0.25."):
    UNCOUNTED = {"ContextLengthExceededError": (None, False), "NonZeroAgentExitCodeError": (0, False)}

NO_RETRIES = {"llm_kwargs": {"num_retries": 0}}
OVERFLOW = {"status": 400, "text": "This model's maximum context length is 2000 tokens."}
DOWN = {"status": 503, "text": "Down"}


def run_out_of_time(trial, monkeypatch) -> None:
    """Harbor's own timer fires now, however long it took to get here."""
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda: time.monotonic() + trial.agent_timeout_sec)


async def test_an_incomplete_run_is_graded(scratch, trials):
    trial = await trials.run(scratch.model(*SERVE_TOTAL), kwargs={"max_turns": len(SERVE_TOTAL) - 1})
    assert trial.verdict == (1, None)
    assert (trial.metadata["run_outcome"], trial.metadata["incomplete_reason"]) == ("incomplete", "max_steps")


def test_a_teams_spent_quota_is_not_the_models_doing():
    def ending(reason):
        return endings.of_result(Result.from_proto(agent_pb2.Run(incomplete_reason=reason)))

    assert type(ending("INCOMPLETE_REASON_MAX_TEAM_COST")).__name__ == "ApiUsageLimitError"
    assert ending("INCOMPLETE_REASON_MAX_COST") is None


@each_transport
async def test_the_time_limit_leaves_a_trajectory_and_a_foreground_server(
    scratch, trials, monkeypatch, environment
):
    model = scratch.model(reply(("echo 100 > total.txt\n", 30)), reply(("python3 -m http.server\n", 300)))
    started = await trials.create(model, environment)
    running = asyncio.create_task(trials.finish(started))
    await asyncio.to_thread(until, lambda: len(model.requests) == 2, "the second request")
    await started.agent_environment.exec(AWAIT_SERVER)
    run_out_of_time(started, monkeypatch)
    trial = await running

    assert trial.verdict == (1, "AgentTimeoutError")
    assert (trial.metadata["run_outcome"], trial.metadata["n_episodes"]) == ("cancelled", 2)
    assert trial.result.agent_result.n_input_tokens > 0
    assert trial.trajectory().steps[-1].tool_calls[0].arguments["keystrokes"] == "python3 -m http.server\n"


@pytest.mark.parametrize(
    ("turn", "options", "exception"),
    [
        (OVERFLOW, {"enable_summarize": False}, "ContextLengthExceededError"),
        ({"message": {"refusal": "I cannot help."}}, {}, "AgentSafetyRefusalError"),
        ({"status": 400, "text": "cyber_policy"}, {}, "AgentSafetyRefusalError"),
        ("No JSON here.", {"max_unusable_replies": 3}, "NonZeroAgentExitCodeError"),
        ("No JSON here.", {"max_turns": 12}, None),
    ],
)
async def test_what_the_model_did_counts(scratch, trials, turn, options, exception):
    trial = await trials.run(scratch.model(reply(("true\n", 30)), turn), kwargs=options)
    reward, counts = UNCOUNTED.get(exception, (0, True))
    assert (*trial.verdict, trial.result.reward_valid) == (reward, exception, counts)


@pytest.mark.parametrize(
    ("turn", "exception"),
    [
        ({"status": 401, "text": "Incorrect API key"}, "AgentAuthenticationError"),
        ({"status": 404, "text": "The model does not exist"}, "ModelNotFoundError"),
        ({"status": 400, "text": "Unsupported parameter: top_p"}, "UnsupportedModelParametersError"),
        ({"status": 402, "text": "Your credit balance is too low"}, "ApiUsageLimitError"),
        ({"status": 400, "text": "Something else"}, "UnknownApiError"),
        ({"status": 429, "text": "Slow down"}, "ApiRateLimitError"),
        ({"status": 529, "text": "Overloaded"}, "ApiOverloadedError"),
        (DOWN, "ApiOverloadedError"),
        ({"status": 500, "text": "Oops"}, "ApiInternalServerError"),
        ({"status": 500, "text": "Context size has been exceeded."}, "ApiInternalServerError"),
        ({"status": 413, "text": "Request Entity Too Large"}, "UnknownApiError"),
        ({"status": 429, "text": "Request too large for your tokens per min"}, "ApiRateLimitError"),
        ({"status": 403, "text": "Your account has been flagged"}, "AgentAuthenticationError"),
        ({"status": 503, "text": "The content filter is unavailable"}, "ApiOverloadedError"),
        ({"text": DONE, "finish_reason": "abort"}, "ApiConnectionClosedError"),
        ({"text": DONE, "hang_up": True}, "ApiConnectionClosedError"),
    ],
)
async def test_a_fault_of_the_server_does_not_count(scratch, trials, turn, exception):
    trial = await trials.run(scratch.model(turn), kwargs=NO_RETRIES)
    assert (trial.verdict[1], trial.result.reward_valid) == (exception, False)
    assert trial.trajectory().extra["run_outcome"] == trial.metadata["run_outcome"] != "completed"


async def test_a_server_that_is_away_or_silent_does_not_count(scratch, trials):
    model = scratch.model({"delay": 3600})
    silent = await trials.run(model, kwargs={"llm_kwargs": {"num_retries": 0, "timeout": 0.2}})
    assert (silent.verdict[1], silent.result.reward_valid) == ("ApiResponseStalledError", False)
    model.shutdown()
    model.server_close()
    away = await trials.run(model, kwargs=NO_RETRIES)
    assert (away.verdict[1], away.result.reward_valid) == ("NetworkConnectionError", False)


async def in_an_outage(scratch, trials):
    """A trial whose model's server has failed three times in a row, and the task that runs it."""
    model = scratch.model(reply(("true\n", 30)), DOWN)
    started = await trials.create(model)
    running = asyncio.create_task(trials.finish(started))
    await asyncio.to_thread(until, lambda: len(model.requests) >= 4, "two retries")
    return started, running


async def test_a_time_limit_that_falls_in_an_outage_does_not_count(scratch, trials, monkeypatch):
    started, running = await in_an_outage(scratch, trials)
    run_out_of_time(started, monkeypatch)
    trial = await running
    assert (*trial.verdict, trial.result.reward_valid) == (0, "ApiOverloadedError", False)
    assert trial.metadata["n_episodes"] == 1


async def test_a_user_can_cancel_in_an_outage(scratch, trials):
    started, running = await in_an_outage(scratch, trials)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert started.result.verifier_result is None


@pytest.mark.parametrize(("share", "exception"), [(0.99, "AgentTimeoutError"), (0.001, "ApiOverloadedError")])
async def test_an_outage_that_has_passed_excuses_the_time_limit_if_it_took_much_of_the_time(
    scratch, trials, monkeypatch, share, exception
):
    monkeypatch.setattr(faults, "MAX_LOST_SHARE", share)
    turns = iter([DOWN, reply(("sleep 3600\n", 0.1))])
    model = scratch.model(lambda _: next(turns), {"delay": 3600})
    started = await trials.create(model)
    running = asyncio.create_task(trials.finish(started))
    await asyncio.to_thread(until, lambda: len(model.requests) == 3, "the second step")
    run_out_of_time(started, monkeypatch)
    assert (await running).verdict == (0, exception)


def stall(trial, words: str, times: int) -> asyncio.Event:
    """Makes so many commands hang that have these words. The event is set when one does."""
    environment = trial.agent_environment
    execute = environment.exec
    has_stalled = asyncio.Event()
    stalls = iter(range(times))

    async def unless_stalled(command, *more, **named):
        if words in command and next(stalls, None) is not None:
            has_stalled.set()
            await asyncio.Event().wait()
        return await execute(command, *more, **named)

    environment.exec = unless_stalled
    return has_stalled


@pytest.mark.parametrize("words", ["/proc/self/environ", "--reattach"], ids=["not ready", "no answer"])
async def test_a_time_limit_that_falls_while_the_terminal_hangs_is_not_graded(
    scratch, trials, monkeypatch, words
):
    started = await trials.create(scratch.model(*SERVE_TOTAL))
    has_stalled = stall(started, words, 99)
    running = asyncio.create_task(trials.finish(started))
    await has_stalled.wait()
    run_out_of_time(started, monkeypatch)
    assert (await running).verdict == (None, "RuntimeRequestError")


async def test_a_command_that_stalls_once_is_repeated(scratch, trials, monkeypatch):
    monkeypatch.setattr(bridge, "STALL_SECONDS", 0.5)
    started = await trials.create(scratch.model(*SERVE_TOTAL))
    stall(started, "SendBatch", 1)
    assert (await trials.finish(started)).verdict == (1, None)


async def test_a_step_that_the_terminal_left_unanswered_is_not_graded(scratch, trials, monkeypatch):
    usual = unattended.settings
    monkeypatch.setattr(unattended, "settings", lambda *given: usual(*given) | {"call_timeout_seconds": 3})
    started = await trials.create(scratch.model(SERVE_TOTAL[0], DONE))
    stall(started, "SendBatch", 1)
    trial = await trials.finish(started)
    assert (*trial.verdict, trial.metadata["run_outcome"]) == (None, "RuntimeRequestError", "completed")


@each_transport
async def test_a_lost_terminal_is_not_graded(scratch, trials, environment):
    model = scratch.model(reply(("pkill -KILL -f '^deckhand-executor *$'\n", 30)), DONE)
    trial = await trials.run(model, environment)
    assert trial.verdict == (None, "RuntimeRequestError")
    assert trial.metadata["incomplete_reason"] == "connection_lost"


async def test_a_killed_agent_service_is_not_graded(scratch, trials, monkeypatch):
    services = []
    start = LocalService.agent
    monkeypatch.setattr(LocalService, "agent", lambda *given: services.append(start(*given)) or services[0])

    def kill(_):
        os.kill(services[0]._process.pid, signal.SIGKILL)
        return DONE

    assert (await trials.run(scratch.model(kill))).verdict == (None, "RuntimeRequestError")
