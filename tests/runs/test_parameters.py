"""A parameter that a model refuses is dropped with one warning, whether the catalog or the server says so."""

import json

import pytest
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, RESPONSES
from .scripts import NOOP, in_order


def first_request(scratch, name, *flags):
    model = scratch.model({"status": 400, "text": "Enough."})
    ended = scratch.run(model, *flags, name=name)
    return model.requests[0], ended


@pytest.mark.parametrize(
    ("name", "flags", "field"),
    [
        ("anthropic/claude-opus-5", ["--temperature", 0.7], "temperature"),
        ("anthropic/claude-opus-5", ["--extra-body", '{"top_p": 0.9}'], "top_p"),
        ("anthropic/claude-haiku-4-5", ["--temperature", 0.7, "--reasoning-effort", "low"], "temperature"),
        ("anthropic/claude-opus-5-5", ["--reasoning-effort", "none"], "thinking"),
        ("gemini/gemini-3.8-flash", ["--temperature", 0.7], "temperature"),
        ("openai/gpt-5.5", ["--temperature", 0.7], "temperature"),
        ("openai/gpt-4.1", ["--reasoning-effort", "high"], "reasoning_effort"),
    ],
)
def test_what_the_catalog_says_is_refused_is_never_sent(scratch, name, flags, field):
    request, ended = first_request(scratch, name, *flags)
    assert field not in {**request.body, **request.body.get("generationConfig", {})}
    assert len(ended.json["warnings"]) == ended.stderr.count("warning:") == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "anthropic/claude-opus-5",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "high"}},
        ),
        ("anthropic/claude-opus-9", {"output_config": {"effort": "high"}}),
        ("anthropic/claude-sonnet-4-6", {"thinking": {"type": "enabled", "budget_tokens": 8000}}),
        ("openai/gpt-5.5", {"reasoning_effort": "high"}),
        ("openrouter/a/b", {"reasoning": {"max_tokens": 8000}}),
        (
            "gemini/gemini-3.5-flash",
            {"generationConfig": {"thinkingConfig": {"thinkingLevel": "HIGH", "includeThoughts": True}}},
        ),
    ],
)
def test_a_number_as_effort_takes_the_form_that_the_model_has(scratch, name, expected):
    request, _ = first_request(scratch, name, "--reasoning-effort", 8000)
    assert {field: request.body.get(field) for field in expected} == expected


def test_a_thinking_budget_leaves_room_in_the_output_limit(scratch):
    request, _ = first_request(
        scratch, ANTHROPIC.model, "--reasoning-effort", "max", "--max-output-tokens", 4000
    )
    assert (request.body["thinking"]["budget_tokens"], request.body["max_tokens"]) == (2000, 4000)


def test_claude_is_asked_for_its_whole_output_limit_only_in_a_stream(scratch):
    request, _ = first_request(scratch, "anthropic/claude-opus-5")
    assert (request.body["max_tokens"], request.body["stream"]) == (128_000, True)


@pytest.mark.parametrize(
    ("protocol", "flags", "sent", "words"),
    [
        (
            CHAT,
            ["--temperature", 0.7],
            '"temperature"',
            "Unsupported value: 'temperature' does not support 0.7.",
        ),
        (
            CHAT,
            ["--max-output-tokens", 999],
            '"max_tokens"',
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        ),
        (CHAT, ["--reasoning-effort", "low"], '"reasoning_effort"', '"m" does not support thinking'),
        (
            CHAT,
            [],
            '"stream_options"',
            '[{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]',
        ),
        (
            CHAT,
            ["--reasoning-effort", "none"],
            '"reasoning_effort"',
            "Reasoning is mandatory and cannot be disabled.",
        ),
        (CHAT, [], '"stream": true', "Your organization must be verified to stream this model."),
        (
            CHAT,
            ["--extra-body", '{"session_id": "s"}'],
            '"session_id"',
            "Unrecognized request argument supplied: session_id",
        ),
        (RESPONSES, [], '"include"', "Encrypted content is not supported with this model."),
        (
            RESPONSES,
            ["--reasoning-effort", "low"],
            '"summary"',
            "You must be verified to generate reasoning summaries.",
        ),
        (
            ANTHROPIC,
            ["--temperature", 0.7, "--reasoning-effort", "low"],
            '"temperature"',
            "`temperature` may only be set to 1 when thinking is enabled.",
        ),
        (
            ANTHROPIC,
            [],
            "64000",
            "max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens",
        ),
        (
            ANTHROPIC,
            [],
            '"cache_control"',
            "messages.0.content.0.cache_control: Extra inputs are not permitted",
        ),
        (
            GEMINI,
            ["--reasoning-effort", "low"],
            '"thinkingConfig"',
            "Thinking level is not supported for this model.",
        ),
    ],
    ids=lambda value: value.strip('"')[:20] if isinstance(value, str) else "",
)
def test_what_the_server_refuses_is_sent_once(scratch, protocol, flags, sent, words):
    replies = in_order(protocol.answer(NOOP), protocol.answer(DONE))
    model = scratch.model(
        lambda request: protocol.error(400, words) if sent in json.dumps(request.body) else replies(request)
    )
    ended = scratch.run(model, *flags, "--llm-retries", 0, name=f"{protocol.provider}/m")
    (warning,) = ended.expect("completed")["warnings"]
    assert len(model.requests) == 4 and words in warning and ended.stderr.count("warning:") == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--extra-body", '{"provider": {"zdr": true}}'], "Unknown parameter: 'provider'."),
        (["--temperature", 9], "temperature must be at most 2"),
        ([], "Unsupported parameter: 'temperature'."),
    ],
    ids=["a condition of the user's", "a mistake of the user's", "not sent"],
)
def test_other_refusals_are_not_worked_round(scratch, flags, words):
    model = scratch.model(CHAT.error(400, words))
    assert words in scratch.run(model, *flags).expect("failed", "bad_request")["detail"]
    assert len(model.requests) == 1
