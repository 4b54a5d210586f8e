"""What a run costs, by the price table or the user's prices."""

import pytest
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, OPENROUTER, RESPONSES
from .readings import agent_steps, exported, go_on
from .scripts import NOOP, completion, costing


def cost(scratch, protocol, turn, *flags):
    turn["body"].update({"modelVersion" if protocol is GEMINI else "model": protocol.name})
    return scratch.run(scratch.model(turn), "--max-steps", 1, *flags, name=protocol.model).json


@pytest.mark.parametrize(
    ("protocol", "fresh", "cached", "output"),
    [
        (CHAT, 1.25, 0.125, 10),
        (RESPONSES, 1.25, 0.125, 10),
        (ANTHROPIC, 3, 0.3, 15),
        (GEMINI, 1.25, 0.125, 10),
        (OPENROUTER, 3, 0.3, 15),
    ],
    ids=str,
)
def test_the_table_prices_cached_tokens_apart(scratch, protocol, fresh, cached, output):
    result = cost(scratch, protocol, protocol.answer(DONE), "--max-cost", 5)
    assert result["cost_usd"] == pytest.approx((400 * fresh + 600 * cached + 50 * output) / 1e6)


@pytest.mark.parametrize(
    ("flags", "micro_dollars"),
    [
        ([], 400 * 3 + 600 * 0.3 + 2000 * 3.75 + 50 * 15),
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
