"""Runs against a real server, over each of its protocols.

The model may write anything. Each run gives it one step under `--confirm always`, so none of it is typed.
"""

import json

import pytest
from atif import Trajectory
from harness import BIN, REPOSITORY
from scripted_model import reply

pytestmark = pytest.mark.timeout(900)
each = pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])


def real(server, provider, steps):
    model = [
        "--model",
        f"{provider}/local",
        "--base-url",
        server,
        "--max-output-tokens",
        48,
        "--temperature",
        0,
    ]
    return [*model, "--max-steps", steps, "--confirm", "always", "--llm-retries", 0, "--json"]


def steps_of(scratch, ended):
    """The steps of a run that the model's one reply has stopped."""
    result = ended.json
    assert result["run_outcome"] == "awaiting_confirm" or result["incomplete_reason"] == "max_steps", result
    text = scratch.deckhand("export", result["run_id"], "--raw-content").ok().stdout
    Trajectory.model_validate_json(text)
    return json.loads(text)["steps"]


def scripted(scratch, turn, steps, *flags):
    """A history for the real model to take over. Returns the run's id."""
    ended = scratch.run(scratch.model(turn), "--max-steps", steps, *flags)
    return ended.expect("incomplete", "max_steps")["run_id"]


@each
def test_a_run_records_real_usage(scratch, server, provider):
    flags = [*real(server, provider, 1), "--price", "input=1,output=1"]
    first, second = (scratch.start("run", "List the files.", *flags).wait(600) for _ in range(2))
    prompt, step = steps_of(scratch, first)
    metrics = step["metrics"]
    assert len(prompt["message"]) / 6 < metrics["prompt_tokens"] < len(prompt["message"]) / 2
    assert step["message"] and 0 < metrics["completion_tokens"] <= 48
    assert first.json["cost_usd"] == pytest.approx(
        (metrics["prompt_tokens"] + metrics["completion_tokens"]) / 1e6
    )
    assert second.json["prompt_tokens"] == metrics["prompt_tokens"] >= second.json["cached_tokens"] > 0


@each
def test_a_real_overflow_stops_the_run_or_is_compacted(scratch, server, provider):
    # The run is not told the window, so only the server's refusal can show that it is full.
    run_id = scripted(scratch, reply(("seq 80\n", 30)), 8)
    flags = real(server, provider, 9)
    refused = scratch.start("resume", run_id, *flags, "--compaction", "off").wait(600)
    assert refused.expect("incomplete", "context_budget")["steps_used"] == 8

    *earlier, last = steps_of(
        scratch, scratch.start("resume", run_id, *flags, "--compaction", "on").wait(600)
    )
    compactions = [step["extra"] for step in earlier if "context_management" in step.get("extra", {})]
    assert compactions and all(made["completion_tokens"] > 0 for made in compactions)
    assert last["source"] == "agent" and last["model_name"] != "scripted"


@each
def test_a_history_of_tool_calls_is_taken(scratch, server, provider):
    function = {"name": "bash_command", "arguments": json.dumps({"keystrokes": "pwd\n", "duration": 30})}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in (1, 2)]
    run_id = scripted(scratch, {"message": {"tool_calls": calls}}, 1, "--dialect", "tools")
    ended = scratch.start("resume", run_id, *real(server, provider, 2)).wait(600)
    assert steps_of(scratch, ended)[-1]["metrics"]["completion_tokens"] > 0 and ended.json["steps_used"] == 2


def test_logprobs_and_completion_ids_are_recorded(scratch, server):
    ended = scratch.start("run", "List the files.", *real(server, "openai", 1), "--token-ids").wait(600)
    metrics = steps_of(scratch, ended)[-1]["metrics"]
    assert len(metrics["logprobs"]) == len(metrics["completion_token_ids"]) == metrics["completion_tokens"]
    assert all(logprob <= 0 for logprob in metrics["logprobs"])


def watched(scratch, monkeypatch, env, **settings):
    """The pieces of one reply as a watcher got them, the reply, and the result."""
    monkeypatch.syspath_prepend(REPOSITORY / "clients/python/src")
    monkeypatch.setenv("DECKHAND_BIN", str(BIN))
    from deckhand import Client

    task = "Tell a long story about a ship."
    with Client(state=scratch.state, environment={**scratch.env, **env}) as client:
        once = {
            "max_steps": 1,
            "confirm": "always",
            "llm_retries": 0,
            "max_output_tokens": 48,
            "temperature": 0,
        }
        run = client.start(task, workdir=scratch.work, prompt_template="{instruction}", **once, **settings)
        pieces = [piece.text for piece in run.reply_pieces() if piece.text]
        (text,) = (event.body.text for event in run.events() if event.kind == "reply")
        return pieces, text, run.result()


@each
def test_a_reply_reaches_a_watcher_in_pieces(scratch, monkeypatch, server, provider):
    pieces, text, result = watched(scratch, monkeypatch, {}, model=f"{provider}/local", base_url=server)
    assert len(pieces) > 2 and text.startswith("".join(pieces)) and not result.warnings


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", ["ours", "claude-haiku-4-5"])
def test_a_litellm_proxy_streams_and_its_cost_is_taken(scratch, monkeypatch, proxy_variables, name, stream):
    pieces, text, result = watched(
        scratch, monkeypatch, proxy_variables, model=f"litellm_proxy/{name}", stream=stream
    )
    assert (len(pieces) > 2) == stream and text.startswith("".join(pieces)) and not result.warnings
    assert result.cost_usd == pytest.approx((result.prompt_tokens + result.completion_tokens) / 1e3)


def test_an_overflow_is_known_through_a_litellm_proxy(scratch, proxy_variables):
    run_id = scripted(scratch, reply(("seq 80\n", 30)), 8)
    flags = [
        "--model",
        "litellm_proxy/ours",
        "--max-steps",
        9,
        "--compaction",
        "off",
        "--confirm",
        "always",
        "--json",
    ]
    scratch.start("resume", run_id, *flags, env=proxy_variables).wait(600).expect(
        "incomplete", "context_budget"
    )
