"""What a run did, in Harbor's terms: its context, its files and its exceptions."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from harbor.agents.installed import base as harbor_errors
from harbor.models.agent.context import AgentContext, ModelUsage
from harbor.models.agent.rollout_detail import RolloutDetail

from deckhand.results import Result

Json = dict[str, Any]

OUT_OF_FUNDS = re.compile(
    r"quota|billing|credit|balance|budget|(usage|spend(ing)?).(limit|cap)|\b402\b", re.IGNORECASE
)

# A refused request is told apart by the provider's words. The first match wins.
REFUSALS = [
    (r"the model refused|content.(filter|policy|management)|flagged", harbor_errors.AgentSafetyRefusalError),
    (r"unsupported (parameter|value)|unrecognized request", harbor_errors.UnsupportedModelParametersError),
    (r"\b404\b|model.*(not.found|does not exist)", harbor_errors.ModelNotFoundError),
]


def failure(result: Result) -> Exception:
    """Harbor decides by the class's name whether to try a trial again."""
    message = f"{result.failure_reason}: {result.detail}"
    # The URL and the key's variable follow the provider's words, and may say anything.
    said = message.rsplit(" [http", 1)[0]
    if result.failure_reason == "key_refused" and OUT_OF_FUNDS.search(said):
        return harbor_errors.ApiUsageLimitError(message)
    if result.failure_reason == "key_refused":
        return harbor_errors.AgentAuthenticationError(message)
    if result.failure_reason == "bad_request":
        kinds = (kind for words, kind in REFUSALS if re.search(words, said, re.IGNORECASE))
        return next(kinds, harbor_errors.UnknownApiError)(message)
    return harbor_errors.NonZeroAgentExitCodeError(message)


def fill(context: AgentContext, model: str, before: Result | None, now: Result, steps: list[Json]) -> None:
    """Counts only what came after `before`, in `steps`, because Harbor adds up the steps of a task."""

    def since(name: str) -> Any:
        total = getattr(now, name)
        return None if total is None else total - (getattr(before, name, None) or 0)

    usage = ModelUsage(
        n_input_tokens=since("prompt_tokens"),
        n_cache_tokens=since("cached_tokens"),
        n_output_tokens=since("completion_tokens"),
        cost_usd=since("cost_usd"),
    )
    for name, value in usage:
        setattr(context, name, value)
    context.model_usage = {model: usage}
    context.rollout_details = _rollouts(steps)
    replies = [step for step in steps if step["source"] == "agent"]
    outcome = ("run_id", "run_outcome", "incomplete_reason", "failure_reason", "detail", "partial_summary")
    context.metadata = {
        **{name: getattr(now, name) for name in outcome},
        "n_episodes": since("steps_used"),
        "api_request_times_msec": [step["extra"]["model_seconds"] * 1000 for step in replies],
        "summarization_count": sum(map(_is_compaction, steps)),
    }


def _is_compaction(step: Json) -> bool:
    return "context_management" in (step.get("extra") or {})


def _rollouts(steps: list[Json]) -> list[RolloutDetail]:
    """One for each history between compactions, with an entry for each of its replies."""
    histories: list[list[Json]] = [[]]
    for step in steps:
        if _is_compaction(step):
            histories.append([])
        elif step["source"] == "agent":
            histories[-1].append(step.get("metrics") or {})
    rollouts = []
    for history in histories:
        rollout: RolloutDetail = {}
        for name in ("prompt_token_ids", "completion_token_ids", "logprobs"):
            if any(metrics.get(name) for metrics in history):
                rollout[name] = [metrics.get(name) or [] for metrics in history]
        if rollout:
            rollouts.append(rollout)
    return rollouts


def messages(linear: Json) -> list[Json]:
    """The conversation in a linear trajectory."""
    chat = []
    for step in linear["steps"]:
        chat.append(
            {"role": "assistant" if step["source"] == "agent" else "user", "content": step["message"]}
        )
        results = (step.get("observation") or {}).get("results", [])
        chat += [{"role": "user", "content": result["content"]} for result in results]
    return chat


def chain(histories: list[Json]) -> dict[str, Json]:
    """Names linear trajectories as Harbor's tools expect them, each pointing at the next."""
    names = ["trajectory.json", *(f"trajectory.cont-{n}.json" for n in range(1, len(histories)))]
    for history, following in zip(histories, names[1:], strict=False):
        history["continued_trajectory_ref"] = following
    return dict(zip(names, histories, strict=True))


def write(path: Path, content: Json | bytes) -> None:
    """The folder may be mounted in the task, so a link that was left at `path` is replaced, not followed."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    draft = path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:
        file.write(data)
    draft.replace(path)
