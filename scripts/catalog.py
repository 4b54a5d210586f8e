"""Writes the catalog of models from LiteLLM's table, and flags the examples whose model is to be shut down.

With no argument it only checks the examples. `make catalog` gives it the newest table.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomllib

Json = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parents[1]
CATALOG = REPOSITORY / "agent-service/catalog/models.tsv"
PROVIDERS = tomllib.loads(CATALOG.with_name("providers.toml").read_text())["provider"]
EXAMPLES = ["README.md", "docs/*.md", "cli/src/*.rs", "proto/deckhand/v1/*.proto", "deploy/chart/*"]

EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
SERVICE_TIERS = ["flex", "priority", "ultrafast"]
TIERED_PROVIDERS = ["openai", "azure", "gemini", "vertex_ai"]
MINUTES_A_DAY = 24 * 60

OPENAI_REASONER = re.compile(r"(^|[./:])(o\d|gpt-[5-9]|codex|(gpt-)?daybreak)")
GPT_VERSION = re.compile(r"(?:^|[./])gpt-(\d)(?:\.(\d+))?(?![\d.])")


def provider_of(row: Json) -> str:
    """LiteLLM divides these two clouds by protocol or by publisher."""
    listed: str = row.get("litellm_provider", "")
    if listed == "bedrock_converse":
        return "bedrock"
    return "vertex_ai" if listed.startswith("vertex_ai") else listed


def thinking(name: str, row: Json) -> str | None:
    if not row.get("supports_reasoning"):
        return None
    if row.get("supports_adaptive_thinking"):
        return "adaptive_or_budget" if row.get("supports_legacy_thinking") else "adaptive"
    return "budget" if "claude" in name or "gemini-2" in name else "effort"


def refused_efforts(name: str, row: Json) -> list[str]:
    if levels := row.get("reasoning_effort_levels"):
        return [effort for effort in EFFORTS if effort not in levels]
    # Claude and Gemini take their highest levels only where the table says that they do.
    is_opt_in = thinking(name, row) != "budget" and re.search("claude|gemini|gemma", name)
    refused = []
    for effort in EFFORTS:
        unless_listed = not (is_opt_in and effort in ("xhigh", "max"))
        is_taken = row.get(f"supports_{effort}_reasoning_effort", unless_listed)
        if not is_taken or (effort == "none" and row.get("thinking_always_on")):
            refused.append(effort)
    return refused


def sampling(provider: str, name: str, row: Json) -> str | None:
    if row.get("supports_sampling_params") is False:
        return "never"
    if not row.get("supports_reasoning"):
        return None
    if provider == "moonshot":
        return "never"
    if OPENAI_REASONER.search(name):
        return "without_reasoning" if row.get("supports_none_reasoning_effort") else "never"
    return "without_reasoning" if "claude" in name else None


def thinks_by_default(name: str, row: Json) -> bool:
    if "claude" in name:
        return bool(row.get("thinking_on_by_default") or row.get("thinking_always_on"))
    return bool(row.get("supports_reasoning")) and row.get("default_reasoning_effort") != "none"


def protocol(provider: str, name: str, row: Json) -> str | None:
    endpoints = row.get("supported_endpoints") or []
    has_only_responses = "/v1/responses" in endpoints and "/v1/chat/completions" not in endpoints
    if row["mode"] == "responses" or (provider == "bedrock" and has_only_responses):
        return "responses"
    version = GPT_VERSION.search(name)
    is_new_gpt = version and (int(version[1]), int(version[2] or 0)) >= (5, 4)
    if provider in ("openai", "azure", "bedrock") and is_new_gpt:
        return "responses_for_reasoning_with_tools"
    return None


def price(row: Json, suffix: str = "", base: Json | None = None) -> Json | None:
    """Dollars for a million tokens. What `row` lacks under this suffix is as in `base`."""
    given = {ours: row.get(theirs + suffix) for ours, theirs in PRICES.items()}
    found = {name: round(cost * 1e6, 6) for name, cost in given.items() if cost is not None}
    if "input" not in found:
        return None
    found = {**(base or {}), **found}
    # A cache that is free to write to still bills those tokens as input.
    if not found.get("cache_write"):
        found.pop("cache_write", None)
    return found if "output" in found else None


def minutes_of_the_week(windows: list[Json]) -> Iterator[list[int]]:
    """Ranges from Monday at midnight UTC."""
    for window in windows:
        hours = window["hours_utc"]
        for span in [hours] if isinstance(hours, str) else hours:
            start, end = (int(time[:2]) * 60 + int(time[3:]) for time in span.split("-"))
            within_a_day = [(start, end)] if start < end else [(start, MINUTES_A_DAY), (0, end)]
            for day in window.get("weekdays", range(1, 8)):
                midnight = (day - 1) * MINUTES_A_DAY
                yield from ([midnight + low, midnight + high] for low, high in within_a_day if low < high)


def rates(provider: str, row: Json) -> Iterator[Json]:
    """The last one whose conditions hold is the call's price."""
    for tier in row.get("tiered_pricing", []):
        if found := price(tier):
            yield {"above": int(tier["range"][0]), **found}
    base = price(row)
    if base is None or "tiered_pricing" in row:
        return
    sizes = {int(size[1]) for name in row if (size := re.search(r"_above_(\d+)k_tokens", name))}
    for service in [None, *SERVICE_TIERS] if provider in TIERED_PROVIDERS else [None]:
        for size in [0, *sorted(sizes)]:
            suffix = (f"_above_{size}k_tokens" if size else "") + (f"_{service}" if service else "")
            if found := price(row, suffix, base):
                yield without_blanks({"above": size * 1000, "service_tier": service}) | found
    off_peak = row.get("off_peak_pricing", {})
    if found := price(off_peak, base=base):
        yield {"minutes": list(minutes_of_the_week(off_peak.get("windows") or [off_peak])), **found}


def factors(row: Json) -> Json:
    given = {
        **row.get("provider_specific_entry", {}),
        "regional": row.get("regional_endpoint_uplift_multiplier"),
    }
    return {label: factor for label, factor in given.items() if type(factor) in (int, float)}


def without_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def facts(provider: str, name: str, row: Json) -> Json:
    return without_blanks(
        {
            "window": int(row.get("max_input_tokens") or 0),
            "output_limit": int(row.get("max_output_tokens") or 0),
            "vision": row.get("supports_vision"),
            "protocol": protocol(provider, name, row),
            "thinking": thinking(name, row),
            "thinks_by_default": thinks_by_default(name, row),
            "thinks_between_tools": row.get("supports_between_tools_thinking"),
            "refused_efforts": refused_efforts(name, row) if thinking(name, row) else None,
            "sampling": sampling(provider, name, row),
            "max_completion_tokens": provider in ("openai", "azure") and bool(OPENAI_REASONER.search(name)),
            "shutdown": row.get("deprecation_date"),
            "factors": factors(row),
            "rates": list(rates(provider, row)),
        }
    )


def write_catalog(table: Json) -> None:
    """A line for each model, sorted by its bytes so that it can be searched by halves."""
    # What a server of the user's own can hold, and what it costs, no table knows.
    wanted = {provider["name"] for provider in PROVIDERS if not provider.get("is_self_hosted")}
    models = {}
    # A row under its full name wins over one under the bare name.
    for key, row in sorted(table.items(), key=lambda item: "/" in item[0]):
        provider = provider_of(row)
        if provider in wanted and row.get("mode") in ("chat", "responses"):
            name = key.removeprefix(f"{provider}/").lower()
            models[f"{provider}/{name}"] = json.dumps(facts(provider, name, row), separators=(",", ":"))
    CATALOG.write_text("".join(f"{name}\t{models[name]}\n" for name in sorted(models)))


def retiring_examples() -> Iterator[str]:
    rows = (line.split("\t") for line in CATALOG.read_text().splitlines())
    shutdowns = {name: json.loads(fields).get("shutdown") for name, fields in rows}
    listed = subprocess.check_output(["git", "ls-files", *EXAMPLES], cwd=REPOSITORY, text=True)
    for path in listed.splitlines():
        for number, line in enumerate((REPOSITORY / path).read_text().splitlines(), 1):
            for word in re.findall(r"[\w./:@-]*\w", line.lower()):
                for name in (word, f"openai/{word}", f"anthropic/{word}"):
                    if date := shutdowns.get(name):
                        yield f"{path}:{number}: {word} shuts down on {date}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, nargs="?", help="model_prices_and_context_window.json")
    if table := parser.parse_args().table:
        write_catalog(json.loads(table.read_text()))
    if flagged := list(retiring_examples()):
        sys.exit("\n".join(flagged))


if __name__ == "__main__":
    main()
