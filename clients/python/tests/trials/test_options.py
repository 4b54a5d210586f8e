"""Terminus-2's options and model names, as the agent reads them."""

import pytest
from harbor.agents.terminus_2.terminus_2 import Terminus2Options
from harness import REPOSITORY

from deckhand.harbor import Deckhand
from deckhand.harbor.model import Model
from deckhand.harbor.options import LACKING, Options

URL = "http://127.0.0.1:1"


def test_each_option_of_terminus_is_taken_or_lacking_and_is_documented():
    assert Terminus2Options.model_fields.keys() - Options.model_fields.keys() == LACKING.keys()
    manual = (REPOSITORY / "docs/harbor.md").read_text()
    assert [name for name in (*Options.model_fields, *LACKING) if f"`{name}`" not in manual] == []


def test_a_job_that_spells_out_terminus_defaults_is_taken():
    assert Deckhand.parse_options(Terminus2Options().model_dump(mode="json")) == Options()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"interleaved_thinking": True}, "lacks Terminus-2's interleaved_thinking"),
        ({"proactive_summarization_threshold": 100}, "lacks Terminus-2's proactive_summarization_threshold"),
        ({"llm_backend": "tinker"}, "llm_backend"),
        ({"llm_kwargs": {"drop_params": True}}, "llm_kwargs.drop_params"),
        ({"max_turn": 3}, "max_turn"),
        ({"max_turns": 0}, "max_turns"),
        ({"profile": "fast"}, "profile"),
        ({"model_info": {"max_input_tokens": "big"}}, "max_input_tokens"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, words):
    with pytest.raises(ValueError, match=words):
        Deckhand.preflight(options)


def test_missing_tools_are_reported_before_any_trial(scratch, monkeypatch):
    monkeypatch.setenv("DECKHAND_TOOLS", str(scratch.work))
    with pytest.raises(ValueError, match="DECKHAND_TOOLS"):
        Deckhand.preflight()


@pytest.mark.parametrize(
    ("name", "given", "model"),
    [
        ("openai/gpt-5", {}, Model("openai/gpt-5", None, {"OPENAI_API_KEY": "OPENAI"})),
        ("anthropic/claude", {}, Model("anthropic/claude", None, {"ANTHROPIC_API_KEY": "ANTHROPIC"})),
        ("gemini/pro", {}, Model("gemini/pro", None, {"GEMINI_API_KEY": "GEMINI"})),
        ("openrouter/a/b", {}, Model("openrouter/a/b", None, {"OPENROUTER_API_KEY": "OPENROUTER"})),
        (
            "openai/gpt-5",
            {"use_responses_api": True},
            Model("openai-responses/gpt-5", None, {"OPENAI_API_KEY": "OPENAI"}),
        ),
        (
            "anthropic/claude",
            {"api_base": URL},
            Model("anthropic/claude", f"{URL}/v1", {"ANTHROPIC_API_KEY": "ANTHROPIC"}),
        ),
        ("hosted_vllm/a/b", {"api_base": URL}, Model("openai/a/b", URL, {"OPENAI_API_KEY": "OPENAI"})),
        ("deepseek/chat", {"base_url": URL}, Model("openai/chat", URL, {"OPENAI_API_KEY": "DEEPSEEK"})),
        # No vendor is sent another's key.
        ("groq/llama", {"base_url": URL}, Model("openai/llama", URL, {})),
    ],
)
def test_a_model_name_picks_the_protocol_and_the_key(scratch, monkeypatch, name, given, model):
    for vendor in ("OPENAI", "ANTHROPIC", "GEMINI", "OPENROUTER", "DEEPSEEK"):
        monkeypatch.setenv(f"{vendor}_API_KEY", vendor)
    assert Model.of(Deckhand(scratch.work, name, **given).model_connection) == model


@pytest.mark.parametrize(
    ("name", "words"),
    [(None, "needs a model"), ("bedrock/claude", "does not speak"), ("hosted_vllm/a", "api_base=URL")],
)
def test_a_model_that_cannot_be_reached_is_refused(scratch, name, words):
    with pytest.raises(ValueError, match=words):
        Deckhand(scratch.work, name)
