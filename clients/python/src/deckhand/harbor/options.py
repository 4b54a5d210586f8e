"""The agent's options (`--ak`), which have Terminus-2's names, and the settings that they stand for."""

from __future__ import annotations

import json
import re
from typing import Any, Literal

from harbor.agents.options import AgentOptions
from harbor.agents.session_id_headers import validate_session_id_headers
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator

from deckhand.harbor.model import Model
from deckhand.settings import Settings

# Options of Terminus-2 that have no counterpart, and why.
LACKING = {
    "proactive_summarization_threshold": "it picks the moment itself, from model_info's max_input_tokens",
    "interleaved_thinking": "it has no switch for sending reasoning back to the model",
}
THEIR_DEFAULTS = {"proactive_summarization_threshold": 8000, "interleaved_thinking": False}

# model_info's prices for one token, by their names in the `price` setting.
PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}

LEAST_THINKING_TOKENS = 1024


class TrajectoryOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    raw_content: bool = False
    linear_history: bool = False


class CallOptions(BaseModel):
    """The arguments of LiteLLM that have a counterpart."""

    model_config = ConfigDict(extra="forbid")

    extra_body: dict[str, Any] = {}
    extra_headers: dict[str, str] = {}
    max_tokens: int | None = Field(default=None, gt=0)
    top_p: float | None = None
    timeout: float | None = Field(default=None, gt=0)
    num_retries: int | None = Field(default=None, ge=0)


class ClientOptions(CallOptions):
    api_key: str | None = Field(default=None, repr=False)


class Options(AgentOptions):
    max_turns: int = Field(
        1_000_000,
        gt=0,
        validation_alias=AliasChoices("max_turns", "max_episodes", "episodes"),
        description="The most replies for one instruction.",
    )
    parser_name: Literal["json", "xml", "tools"] = Field("json", description="How the model writes replies.")
    api_base: str | None = Field(None, description="The model server's URL.")
    temperature: float | None = Field(None, description="The model's sampling temperature.")
    reasoning_effort: (
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "default"] | None
    ) = Field(None, description="How hard the model thinks.")
    max_thinking_tokens: int | None = Field(None, description="A Claude model's budget for thinking.")
    collect_rollout_details: bool = Field(False, description="Ask for token ids and logprobs, and keep them.")
    session_id: str | None = Field(None, description="Sent as session_id and X-Session-ID, for routers.")
    session_id_headers: list[str] = Field([], description="More headers that carry the session's id.")
    enable_summarize: bool = Field(True, description="Summarise old steps when the context window fills.")
    model_info: dict[str, Any] = Field({}, description="max_input_tokens and prices, by LiteLLM's names.")
    trajectory_config: TrajectoryOptions = Field(TrajectoryOptions(), description="The trajectory's form.")
    tmux_pane_width: int = Field(160, ge=20, le=1000, description="The terminal's columns.")
    tmux_pane_height: int = Field(40, ge=5, le=500, description="The terminal's rows.")
    store_all_messages: bool = Field(False, description="Put the conversation in the trial's metadata.")
    record_terminal_session: bool = Field(True, description="Write recording.cast.")
    suppress_max_turns_warning: bool = Field(False, description="Has no effect: there is no such warning.")
    use_responses_api: bool = Field(False, description="Speak OpenAI's Responses protocol.")
    llm_backend: Literal["litellm"] = Field("litellm", description="Model names are read as LiteLLM's.")
    llm_kwargs: ClientOptions = Field(ClientOptions(), description="As llm_call_kwargs, and api_key.")
    llm_call_kwargs: CallOptions = Field(CallOptions(), description="What goes with each call to the model.")

    profile: Literal["default", "terminus-2"] = Field(
        "default", description="terminus-2 sleeps every duration in full and adds nothing to the output."
    )
    max_cost: float | None = Field(None, gt=0, description="The most US dollars for one conversation.")
    max_total_tokens: int | None = Field(None, gt=0, description="The most tokens for one conversation.")
    output_limit: int | None = Field(None, ge=100, description="The most bytes of output shown in one step.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_lacking(cls, given: dict[str, Any]) -> dict[str, Any]:
        # Job files often spell out a default, which asks for nothing.
        given = {
            name: value for name, value in given.items() if value not in (None, THEIR_DEFAULTS.get(name))
        }
        if lacking := [f"{name} ({why})" for name, why in LACKING.items() if name in given]:
            raise ValueError(f"Deckhand lacks Terminus-2's {' and '.join(lacking)}")
        return given

    @field_validator("session_id_headers")
    @classmethod
    def _check_header_names(cls, names: list[str]) -> list[str]:
        validate_session_id_headers(names)
        return names

    @field_validator("model_info")
    @classmethod
    def _check_numbers(cls, info: dict[str, Any]) -> dict[str, Any]:
        for name in ("max_input_tokens", *PRICES.values()):
            if not isinstance(value := info.get(name) or 0, int | float) or value < 0:
                raise ValueError(f"{name} must be a number, zero or more")
        return info

    def headers(self, trial_session: str) -> dict[str, str]:
        routing = dict.fromkeys(self.session_id_headers, self.session_id or trial_session)
        if self.session_id:
            routing["X-Session-ID"] = self.session_id
        return {**self._calls().extra_headers, **routing}

    def settings(self, model: Model) -> Settings:
        calls = self._calls()
        body = dict(calls.extra_body)
        if calls.top_p is not None:
            is_gemini = model.protocol == "generate_content"
            holder = body.setdefault("generationConfig", {}) if is_gemini else body
            holder["topP" if is_gemini else "top_p"] = calls.top_p
        if self.session_id and model.protocol == "chat_completions":
            body["session_id"] = self.session_id
        effort: str | None = None if self.reasoning_effort == "default" else self.reasoning_effort
        if self.max_thinking_tokens is not None and re.search("anthropic|claude", model.name.lower()):
            effort = str(max(self.max_thinking_tokens, LEAST_THINKING_TOKENS))
        return Settings(
            model=model.name,
            dialect=self.parser_name,
            profile=self.profile,
            temperature=self.temperature,
            reasoning_effort=effort,
            max_output_tokens=calls.max_tokens,
            extra_body=json.dumps(body) if body else None,
            token_ids=self.collect_rollout_details,
            context_window=int(self.model_info.get("max_input_tokens") or 0) or None,
            compaction="on" if self.enable_summarize else "off",
            price=self._price(),
            llm_timeout_seconds=calls.timeout,
            llm_retries=calls.num_retries,
            max_steps=self.max_turns,
            max_total_tokens=self.max_total_tokens,
            max_cost=self.max_cost,
            columns=self.tmux_pane_width,
            rows=self.tmux_pane_height,
            output_limit=self.output_limit,
            raw_content=self.trajectory_config.raw_content,
        )

    def _calls(self) -> CallOptions:
        client = self.llm_kwargs.model_dump(exclude_unset=True, exclude={"api_key"})
        return CallOptions(**{**client, **self.llm_call_kwargs.model_dump(exclude_unset=True)})

    def _price(self) -> str | None:
        given = {
            ours: self.model_info[key] for ours, key in PRICES.items() if self.model_info.get(key) is not None
        }
        prices = {"input": 0, "output": 0, **given}
        return ",".join(f"{name}={price * 1e6:.9f}" for name, price in prices.items()) if given else None
