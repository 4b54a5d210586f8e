"""What a run did, as the context that Harbor keeps of it."""

from __future__ import annotations

from typing import Any

from harbor.models.agent.context import AgentContext, ModelUsage
from harbor.models.agent.rollout_detail import RolloutDetail

from deckhand.results import Result

Json = dict[str, Any]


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
        "summarization_count": sum(map(is_compaction, steps)),
    }


def is_compaction(step: Json) -> bool:
    return "context_management" in (step.get("extra") or {})


def _rollouts(steps: list[Json]) -> list[RolloutDetail]:
    """One for each history between compactions."""
    histories: list[list[Json]] = [[]]
    for step in steps:
        if is_compaction(step):
            histories.append([])
        elif step["source"] == "agent":
            histories[-1].append(step)
    return [rollout for rollout in map(_rollout, histories) if rollout]


def _rollout(replies: list[Json]) -> RolloutDetail:
    """Each list has an entry for each reply, which is empty if the server left it out."""
    metrics = [reply.get("metrics") or {} for reply in replies]
    rollout: RolloutDetail = {}
    for name in ("prompt_token_ids", "completion_token_ids", "logprobs"):
        if any(each.get(name) for each in metrics):
            rollout[name] = [list(each.get(name, ())) for each in metrics]
    if "completion_token_ids" in rollout and "logprobs" in rollout:
        for ids, logprobs in zip(rollout["completion_token_ids"], rollout["logprobs"], strict=True):
            # A trainer joins these lists, so one that is short would shift the credit for every later token.
            if len(ids) != len(logprobs):
                ids.clear()
                logprobs.clear()
    own = [reply["extra"].get("server_fields", {}) for reply in replies]
    if names := sorted(set().union(*own)):
        rollout["extra"] = {name: [fields.get(name) for fields in own] for name in names}
    return rollout


def messages(linear: Json, *, with_reasoning: bool) -> list[Json]:
    """The conversation in a linear trajectory, up to its last reply and without its images."""
    chat = []
    end = 0
    for step in linear["steps"]:
        role = "assistant" if step["source"] == "agent" else "user"
        message = {"role": role, "content": _text(step["message"])}
        if with_reasoning and "reasoning_content" in step:
            message["reasoning_content"] = step["reasoning_content"]
        chat.append(message)
        if step["source"] == "agent":
            end = len(chat)
        results = (step.get("observation") or {}).get("results", [])
        chat += [{"role": "user", "content": _text(result["content"])} for result in results]
    return chat[:end]


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
