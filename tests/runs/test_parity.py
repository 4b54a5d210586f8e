"""Deckhand's first request beside that of Terminus-2's client, for the same model and settings.

The two agree in meaning, or differ for one of the reasons in DIFFERENCES.
"""

import asyncio
import contextlib
import re
from typing import NamedTuple

import pytest

from .protocols import ANTHROPIC, CHAT, GEMINI, RESPONSES

MODELS = [
    "anthropic/claude-haiku-4-5",
    "anthropic/claude-opus-4-5",
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-opus-5",
    "anthropic/claude-opus-5-5",
    "anthropic/claude-sonnet-5-5",
    "bedrock/invoke/us.anthropic.claude-opus-5",
    "gemini/gemini-2.5-flash-lite",
    "gemini/gemini-3.5-flash",
    "gemini/gemini-3.8-flash",
    "openai/gpt-4.1",
    "openai/gpt-5.2",
    "openai/gpt-5.5",
    "openai/gpt-5.5-pro",
    "openai/gpt-6.2-sol",
    "openai/qwen3",
    "azure/gpt-5.5",
    "deepseek/deepseek-v4-pro",
    "fireworks_ai/kimi-k2p6",
    "groq/openai/gpt-oss-120b",
    "litellm_proxy/ours",
    "mistral/mistral-large-latest",
    "moonshot/kimi-k2.6",
    "openrouter/anthropic/claude-opus-5",
    "xai/grok-4.7",
    "zai/glm-5",
]

SETTINGS = {
    "plain": {},
    "temperature": {"temperature": 0.5},
    "limit": {"max_tokens": 9000},
    "none": {"reasoning_effort": "none"},
    "minimal": {"reasoning_effort": "minimal"},
    "low+temperature": {"reasoning_effort": "low", "temperature": 0.5},
    "high": {"reasoning_effort": "high"},
    "xhigh": {"reasoning_effort": "xhigh"},
    "number": {"max_thinking_tokens": 3000},
}
FLAGS = {
    "temperature": "--temperature",
    "max_tokens": "--max-output-tokens",
    "reasoning_effort": "--reasoning-effort",
    "max_thinking_tokens": "--reasoning-effort",
}


class Difference(NamedTuple):
    cases: str
    """Matches `MODEL SETTING`."""
    field: str
    reason: str


DIFFERENCES = [
    Difference(
        r"(haiku|opus)-4-5 (minimal|low|high|xhigh|number)|sonnet-4-6 number",
        "limit",
        "Terminus-2 leaves only 4,096 tokens after a thinking budget, which cuts a long file off.",
    ),
    Difference(
        r"claude-\w+-4-\d low\+temperature",
        "temperature",
        "Claude refuses a temperature while it thinks, so Terminus-2's request would fail.",
    ),
    Difference(
        r"openrouter/anthropic/claude-opus-5 .*temperature",
        "temperature",
        "The model takes none. OpenRouter drops it in silence, and Deckhand with a warning.",
    ),
    Difference(
        r"(sonnet-4-6|gemini-.*) xhigh",
        "call",
        "Terminus-2's client raises an error. Deckhand sends the nearest effort that the model takes.",
    ),
    Difference(
        r"mistral-large-latest (none|minimal|xhigh)",
        "reasoning",
        "The model refuses this effort. Deckhand drops it with a warning, as both do for OpenAI's models.",
    ),
]


def meaning(request):
    body = request.body
    config = {**body, **body.get("generationConfig", {})}
    thinking = config.get("thinking") or config.get("thinkingConfig") or {}
    amounts = [
        body.get("reasoning_effort"),
        body.get("reasoning", {}).get("effort"),
        body.get("reasoning", {}).get("max_tokens"),
        body.get("output_config", {}).get("effort"),
        thinking.get("budget_tokens"),
        thinking.get("thinkingBudget"),
        thinking.get("thinkingLevel", "").lower() or None,
        {"disabled": "none", "between_tools": "between tools"}.get(thinking.get("type")),
    ]
    limits = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return {
        "path": re.sub(r"-with-response-stream|\?alt=sse", "", request.path).replace(":streamG", ":g"),
        "model": body.get("model"),
        "temperature": config.get("temperature"),
        "reasoning": next((amount for amount in amounts if amount is not None), None),
        "limit": next((config[name] for name in limits if name in config), None),
        "limit's name": "max_completion_tokens" in body,
        "marks the cache": "cache_control" in str(body),
    }


def terminus_request(model, name, url, settings):
    """None if its client refuses to make the call."""
    from harbor.llms.lite_llm import LiteLLM

    model.requests.clear()
    client = LiteLLM(name, api_base=url, api_key="k", max_retries=0, **settings)
    with contextlib.suppress(Exception):
        asyncio.run(LiteLLM.call.__wrapped__(client, "Hi."))
    return model.requests[0] if model.requests else None


def deckhands_request(scratch, model, name, url, settings):
    model.requests.clear()
    known = scratch.deckhand("resolve", name).json
    env = {known["url_variables"][0]: url, known["key_variables"][0]: "k"}
    flags = [word for key, value in settings.items() for word in (FLAGS[key], value)]
    scratch.deckhand("run", "Task.", "--model", name, *flags, env=env)
    (request,) = model.requests
    readers = {"input": RESPONSES, "contents": GEMINI}
    reader = next((readers[field] for field in readers if field in request.body), CHAT)
    if not name.startswith("bedrock"):
        assert (ANTHROPIC if name.startswith("anthropic") else reader).history(request)
    return request


@pytest.mark.parametrize("name", MODELS)
def test_requests_agree_with_terminus_2s_or_differ_for_a_written_reason(scratch, name):
    model = scratch.model({"status": 400, "text": "Enough."})
    url = model.url.removesuffix("/v1") if re.match("anthropic|azure|bedrock", name) else model.url
    found, expected = {}, set()
    for label, settings in SETTINGS.items():
        # Terminus-2 takes a number for Claude alone.
        if label == "number" and "claude" not in name:
            continue
        ours = meaning(deckhands_request(scratch, model, name, url, settings))
        if request := terminus_request(model, name, url, settings):
            theirs = meaning(request)
            found |= {
                (label, field): (ours[field], theirs[field]) for field in ours if ours[field] != theirs[field]
            }
        else:
            found[label, "call"] = ours
        expected |= {
            (label, known.field) for known in DIFFERENCES if re.search(known.cases, f"{name} {label}")
        }
    assert found.keys() == expected, str(found)
