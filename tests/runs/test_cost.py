"""What a run costs, by the catalog, the server's report or the user's prices."""

import pytest
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, OPENROUTER, RESPONSES
from .readings import agent_steps, exported, go_on
from .scripts import NOOP, completion, costing, in_order


def cost(scratch, protocol, turn, *flags):
    turn["body"].update({"modelVersion" if protocol is GEMINI else "model": protocol.name})
    return scratch.run(scratch.model(turn), "--max-steps", 1, *flags, name=protocol.model).json


@pytest.mark.parametrize(
    ("protocol", "fresh", "cached", "output"),
    [
        (CHAT, 1.75, 0.175, 14),
        (RESPONSES, 1.75, 0.175, 14),
        (ANTHROPIC, 1, 0.1, 5),
        (GEMINI, 1.5, 0.15, 9),
        (OPENROUTER, 1, 0.1, 5),
    ],
    ids=str,
)
def test_the_table_prices_cached_tokens_apart(scratch, protocol, fresh, cached, output):
    result = cost(scratch, protocol, protocol.answer(DONE), "--max-cost", 5)
    assert result["cost_usd"] == pytest.approx((400 * fresh + 600 * cached + 50 * output) / 1e6)


@pytest.mark.parametrize(
    ("flags", "micro_dollars"),
    [
        ([], 400 * 1 + 600 * 0.1 + 2000 * 1.25 + 50 * 5),
        (["--price", "input=1,output=2,cache_read=4,cache_write=8"], 400 + 600 * 4 + 2000 * 8 + 50 * 2),
        (["--price", "input=1,output=2"], 3000 + 50 * 2),
        (["--price", "input=0,output=0"], 0),
    ],
    ids=["table", "own", "own with no cache prices", "free"],
)
def test_cache_writes_are_counted_and_priced(scratch, flags, micro_dollars):
    turn = ANTHROPIC.answer(DONE)
    turn["body"]["usage"]["cache_creation_input_tokens"] = 2000
    result = cost(scratch, ANTHROPIC, turn, *flags)
    assert (result["prompt_tokens"], result["cached_tokens"], result["cache_write_tokens"]) == (
        3000,
        600,
        2000,
    )
    assert result["cost_usd"] == pytest.approx(micro_dollars / 1e6)


def test_an_unknown_price_is_not_zero(scratch):
    result = scratch.run(scratch.model(DONE)).expect("completed")
    trajectory = exported(scratch, result)
    assert result["cost_usd"] is None and "total_cost_usd" not in trajectory["final_metrics"]
    assert all("cost_usd" not in step["metrics"] for step in agent_steps(trajectory))


def test_a_new_price_leaves_earlier_steps_as_they_were(scratch):
    model = scratch.model(costing(NOOP, 1000, 0))
    first = scratch.run(model, "--max-steps", 1, "--price", "input=1000,output=0").json
    assert (
        go_on(scratch, "resume", first, "--max-steps", 2, "--price", "input=5000,output=0").json["cost_usd"]
        == 6
    )


@pytest.mark.parametrize(("flag", "value"), [("--max-total-tokens", 3000), ("--max-cost", 3)])
def test_a_server_that_reports_no_usage_cannot_outrun_a_budget(scratch, flag, value):
    model = scratch.model(completion(NOOP))
    ended = scratch.run(model, "--price", "input=1000,output=1000", "--max-steps", 30, flag, value)
    ended.expect("incomplete", flag[2:].replace("-", "_"))


def usage(**fields):
    return {"prompt_tokens": 100, "completion_tokens": 10, **fields}


@pytest.mark.parametrize(
    ("reported", "prompt", "written", "cached"),
    [
        (usage(total_tokens=5110, completion_tokens_details={"reasoning_tokens": 5000}), 100, 5010, 0),
        (usage(total_tokens=115, completion_tokens_details={"reasoning_tokens": 5}), 100, 15, 0),
        (usage(total_tokens=110, completion_tokens_details={"reasoning_tokens": 5}), 100, 10, 0),
        (usage(total_tokens=900), 100, 800, 0),
        (usage(prompt_cache_hit_tokens=64), 100, 10, 64),
        (usage(cache_read_input_tokens=700), 800, 10, 700),
    ],
    ids=["xai", "xai, briefly", "openai", "gemini's chat", "deepseek", "a gateway to claude"],
)
def test_every_billed_token_is_counted_once(scratch, reported, prompt, written, cached):
    result = scratch.run(scratch.model(completion(NOOP, reported)), "--max-steps", 1).json
    assert (result["prompt_tokens"], result["completion_tokens"], result["cached_tokens"]) == (
        prompt,
        written,
        cached,
    )


@pytest.mark.parametrize(
    ("name", "reported", "dollars"),
    [
        ("openrouter/a/b", usage(cost=0, is_byok=True, cost_details={"upstream_inference_cost": 1}), 1),
        ("openrouter/a/b", usage(cost=0.05, is_byok=True, cost_details={"upstream_inference_cost": 1}), 1.05),
        ("openrouter/a/b", usage(cost=0, cost_details={"upstream_inference_cost": 1}), 1),
        ("openrouter/a/b", usage(cost=1, is_byok=False, cost_details={"upstream_inference_cost": 1}), 1),
        ("xai/grok-4.7", usage(cost_in_usd_ticks=15_000_000_000), 1.5),
    ],
    ids=["own key", "own key and a fee", "own key unsaid", "the gateway's key", "xai"],
)
def test_a_cap_holds_by_the_cost_that_the_server_reports(scratch, name, reported, dollars):
    ended = scratch.run(scratch.model(completion(NOOP, reported)), "--max-cost", 2, name=name)
    result = ended.expect("incomplete", "max_cost")
    assert (result["steps_used"], result["cost_usd"]) == (2, pytest.approx(2 * dollars))


def test_a_cap_stops_the_run_if_a_gateway_leaves_the_cost_out(scratch):
    model = scratch.model(completion(NOOP, usage()))
    result = scratch.run(model, "--max-cost", 2, name="openrouter/a/b").expect("incomplete", "max_cost")
    assert result["steps_used"] == 1 and "--price" in result["detail"]


@pytest.mark.parametrize(
    ("prompt", "tier", "per_million"),
    [(200_000, "default", 5), (300_000, "default", 10), (1000, "priority", 10)],
)
def test_a_long_prompt_and_a_service_tier_have_their_own_prices(scratch, prompt, tier, per_million):
    turn = completion(NOOP, {"prompt_tokens": prompt, "completion_tokens": 0}, service_tier=tier)
    result = scratch.run(scratch.model(turn), "--max-steps", 1, name="openai/gpt-5.6-sol").json
    assert result["cost_usd"] == pytest.approx(prompt * per_million / 1e6)


ABORTED = completion("Half", {"prompt_tokens": 1000, "completion_tokens": 0}, {"finish_reason": "abort"})
A_DOLLAR_A_CALL = ["--price", "input=1000,output=0"]


def test_a_try_that_is_thrown_away_is_paid_for(scratch):
    model = scratch.model(in_order(ABORTED, costing(NOOP, 1000, 0)))
    result = scratch.run(model, *A_DOLLAR_A_CALL, "--max-steps", 1).json
    assert (result["steps_used"], result["cost_usd"]) == (1, 2)
    assert exported(scratch, result)["final_metrics"]["total_cost_usd"] == 2


def test_retries_end_when_they_have_spent_the_budget(scratch):
    model = scratch.model(ABORTED)
    result = scratch.run(model, *A_DOLLAR_A_CALL, "--max-cost", 2).expect("incomplete", "max_cost")
    assert (len(model.requests), result["cost_usd"]) == (2, 2)


@pytest.mark.parametrize(
    ("terms", "micro_dollars"),
    [
        ({"speed": "fast", "inference_geo": "us"}, 2 * 1.1 * (400 * 4 + 600 * 0.2 + 50 * 20)),
        (
            {"cache_creation_input_tokens": 10, "cache_creation": {"ephemeral_1h_input_tokens": 10}},
            400 * 4 + 600 * 0.2 + 10 * 8 + 50 * 20,
        ),
    ],
    ids=["fast, in the us", "an hour's cache"],
)
def test_claudes_premiums_are_billed(scratch, terms, micro_dollars):
    turn = ANTHROPIC.answer(DONE)
    turn["body"]["usage"].update(terms)
    result = scratch.run(scratch.model(turn), "--max-steps", 1, name="anthropic/claude-opus-5-5").json
    assert result["cost_usd"] == pytest.approx(micro_dollars / 1e6)
