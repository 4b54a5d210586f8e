"""Histories that a server cuts short in silence, or takes only with their reasoning left out."""

import json
from itertools import count

import pytest
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, OPENROUTER, RESPONSES, SIGNATURE, Call
from .readings import compactions, exported, go_on
from .scripts import NOOP, completion, costing, in_order, is_summary_request, tokens, typing

TASK = "Count the widgets."


def truncating(window, steps):
    """Drops the oldest messages until the rest fit, as Ollama does. Also gives the calls with no task."""
    calls, lost = count(), []

    def answer(request):
        messages = request.body["messages"]
        while len(messages) > 1 and len(json.dumps(messages)) // 3 > window:
            messages = messages[1:]
        usage = {"prompt_tokens": len(json.dumps(messages)) // 3, "completion_tokens": 40}
        if is_summary_request(request):
            return completion("The summary.", usage)
        n = next(calls)
        if TASK not in json.dumps(messages):
            lost.append(n)
        return completion(typing(f"touch {n}; seq {200 + n * 37 % 200}") if n < steps else DONE, usage)

    return answer, lost


@pytest.mark.parametrize("window", [3000, 4096, 8192])
def test_a_server_that_truncates_in_silence_is_found_out(scratch, window):
    answer, lost = truncating(window, 40)
    ended = scratch.run(scratch.model(answer), task=TASK, name="ollama/qwen3")
    result = ended.expect("completed")
    (warning,) = result["warnings"]
    assert "OLLAMA_CONTEXT_LENGTH" in warning and "--context-window" in ended.stderr
    assert lost and all(scratch.read(str(n)) is None for n in lost)


def test_the_window_that_was_learnt_lasts_until_the_user_gives_another(scratch):
    answer, lost = truncating(4096, 60)
    model = scratch.model(answer)
    first = scratch.run(model, "--max-steps", 15, task=TASK).expect("incomplete", "max_steps")
    found_out = len(lost)
    second = go_on(scratch, "resume", first, "--max-steps", 30).expect("incomplete", "max_steps")
    assert len(lost) == found_out > 0
    go_on(scratch, "resume", second, "--max-steps", 45, "--context-window", 99_000)
    assert len(lost) > found_out


def test_a_huge_output_that_takes_the_task_with_it_is_found_out(scratch):
    counts = zip(["true", "seq 2000", "true", "touch never"], [400, 500, 4096, 98], strict=True)
    turns = [completion(typing(line), {"prompt_tokens": n, "completion_tokens": 9}) for line, n in counts]
    result = scratch.run(scratch.model(in_order(*turns, "The summary.", DONE))).expect("completed")
    assert "4096 tokens" in result["warnings"][0] and scratch.read("never") is None


def test_a_small_cached_prefix_does_not_hide_a_stall(scratch):
    stalled = counted(typing("seq 60"), 1100, prompt_tokens_details={"cached_tokens": 200})
    result = scratch.run(scratch.model(stalled), "--max-steps", 6).json
    assert "1100 tokens" in result["warnings"][0]


def test_a_public_gateways_counts_are_not_compared(scratch):
    model = scratch.model(in_order(counted(LONG, 700), counted(LONG, 3000), counted(LONG, 2500)))
    assert not scratch.run(model, "--max-steps", 3, name="openrouter/a/b").json.get("warnings")


@pytest.mark.parametrize(
    ("reason", "prompt"),
    [("model_context_window_exceeded", 1000), ("length", 2048 - 900)],
    ids=["said", "round"],
)
def test_a_reply_that_the_window_cuts_off_leads_to_a_compaction_and_costs_no_step(scratch, reason, prompt):
    cut = completion("Half", {"prompt_tokens": prompt, "completion_tokens": 900}, {"finish_reason": reason})
    result = scratch.run(scratch.model(in_order(NOOP, NOOP, cut, "The summary.", DONE))).expect("completed")
    assert result["steps_used"] == 4 and len(compactions(exported(scratch, result))) == 1


def test_a_reply_that_the_window_cuts_off_with_nothing_to_compact_is_told_so(scratch):
    cut = completion("Half", choice={"finish_reason": "model_context_window_exceeded"})
    model = scratch.model(in_order(cut, DONE))
    scratch.run(model).expect("completed")
    assert "end of the context window" in model.requests[1].body["messages"][-1]["content"]


def test_an_overflow_that_cannot_be_cured_keeps_the_providers_words(scratch):
    model = scratch.model({"status": 413, "text": "Limit 8000, Requested 9000"})
    assert "Limit 8000" in scratch.run(model).expect("incomplete", "context_budget")["detail"]


def calls_behind_a_compaction(scratch, protocol, name):
    """The request that follows it."""
    call = Call("one", "bash_command", {"keystrokes": "true\n", "duration": 30})
    signed = protocol.answer("", [call], thought="Let me see.")
    overflow = protocol.error(400, "prompt is too long")
    model = scratch.model(in_order(signed, signed, overflow, protocol.answer("The summary."), signed))
    scratch.run(model, "--max-steps", 3, "--dialect", "tools", "--reasoning-effort", "low", name=name)
    return model.requests[-1].body


def test_claude_with_a_budget_begins_a_new_turn_where_its_thinking_is_left_out(scratch):
    body = calls_behind_a_compaction(scratch, ANTHROPIC, "anthropic/claude-haiku-4-5")
    assert body["thinking"]["type"] == "enabled"
    assert [block["type"] for block in body["messages"][-1]["content"]] == ["tool_result", "text"]


def test_claude_goes_on_without_thinking_if_it_misses_what_was_left_out(scratch):
    words = "When `thinking` is enabled, a final `assistant` message must start with a thinking block"
    model = scratch.model(in_order(ANTHROPIC.error(400, words), ANTHROPIC.answer(DONE)))
    result = scratch.run(model, "--reasoning-effort", "low", name="anthropic/claude-haiku-4-5")
    assert len(result.expect("completed")["warnings"]) == 1
    assert ["thinking" in request.body for request in model.requests] == [True, False, False]


def test_gemini_is_told_that_a_signature_is_left_out_on_purpose(scratch):
    for protocol, name in [(GEMINI, GEMINI.model), (OPENROUTER, "openrouter/google/gemini-3.8-flash")]:
        sent = json.dumps(calls_behind_a_compaction(scratch, protocol, name))
        assert "skip_thought_signature_validator" in sent and SIGNATURE not in sent


def test_with_compaction_off_truncation_stops_the_run(scratch):
    answer, _ = truncating(4096, 40)
    ended = scratch.run(scratch.model(answer), "--compaction", "off", task=TASK)
    assert ended.expect("incomplete", "context_budget")["warnings"]


def counted(text, prompt, **more):
    return completion(text, {"prompt_tokens": prompt, "completion_tokens": 900, **more})


LONG = typing("seq 900")
THOUGHT = f"<think>{'Hm. ' * 900}</think>"


@pytest.mark.parametrize(
    "turns",
    [
        [counted(LONG, prompt) for prompt in (700, 900, 900, 300)],
        [counted(LONG, 700), counted(LONG, 3000), counted(LONG, 1500, cache_read_input_tokens=1400 * 2)],
        [
            counted(LONG, 700),
            counted(LONG, 3000),
            counted(LONG, 2000, prompt_tokens_details={"cached_tokens": 1900}),
        ],
        [counted(THOUGHT + LONG, 700), counted(NOOP, 3000), counted(LONG, 2200)],
        [counted(LONG, 900_000)] * 3,
        [counted(LONG, 700), counted(NOOP, 3000), counted(NOOP, 2982), counted(NOOP, 3100)],
        [counted(LONG, prompt) for prompt in (700, 90, 3000, 90)],
        [counted(LONG, 700), completion(LONG), counted(LONG, 1100)],
    ],
    ids=[
        "small counts",
        "a cache",
        "a cache that is not in the count",
        "dropped reasoning",
        "made up",
        "another template",
        "a cache that is not reported",
        "no count",
    ],
)
def test_a_fall_with_an_innocent_cause_is_no_truncation(scratch, turns):
    model = scratch.model(in_order(*turns))
    result = scratch.run(model, "--max-steps", len(turns)).expect("incomplete", "max_steps")
    assert len(model.requests) == len(turns) and not result.get("warnings")


def test_a_template_that_keeps_only_the_newest_reasoning_is_no_truncation(scratch):
    call = Call("one", "bash_command", {"keystrokes": "true\n", "duration": 30})
    turns = [CHAT.answer("", [call], thought="Hm. " * words) for words in (2000, 10, 10)]
    for turn, prompt in zip(turns, (1300, 3400, 1500), strict=True):
        turn["body"]["usage"] = {"prompt_tokens": prompt, "completion_tokens": 50}
    result = scratch.run(scratch.model(in_order(*turns)), "--dialect", "tools", "--max-steps", 3)
    assert not result.expect("incomplete", "max_steps").get("warnings")


@pytest.mark.parametrize("protocol", [ANTHROPIC, RESPONSES, GEMINI, OPENROUTER], ids=str)
def test_signed_reasoning_is_not_sent_behind_a_compaction_even_after_a_resume(scratch, protocol):
    signed = protocol.answer(NOOP, thought="Let me see.")
    overflow = protocol.error(400, "prompt is too long")
    model = scratch.model(in_order(signed, signed, signed, overflow, protocol.answer("The summary."), signed))
    first = scratch.run(model, "--max-steps", 4, name=protocol.model).json
    result = go_on(scratch, "resume", first, "--max-steps", 5).json
    assert len(compactions(exported(scratch, result))) == 1
    signatures = [json.dumps(request.body).count(SIGNATURE) for request in model.requests]
    assert signatures == [0, 1, 2, 3, 0, 0, 1]
    assert [item.kind for item in protocol.history(model.requests[5])][:2] == ["user", "assistant"]


def test_a_signature_that_the_server_refuses_is_left_out_and_later_ones_are_sent(scratch):
    signed = ANTHROPIC.answer(NOOP, thought="Let me see.")
    refusal = ANTHROPIC.error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    model = scratch.model(in_order(signed, signed, refusal, signed))
    result = scratch.run(model, "--reasoning-effort", "low", "--max-steps", 4, name=ANTHROPIC.model).json
    assert [json.dumps(request.body).count(SIGNATURE) for request in model.requests] == [0, 1, 2, 0, 1]
    assert len(result["warnings"]) == 1 and "thinking" in model.requests[-1].body


def sharing_its_window(request):
    """As vLLM, which keeps room for the whole of the output limit."""
    prompt, limit = tokens(request), request.body["max_tokens"]
    if prompt + limit <= 8000:
        return costing(DONE, prompt, 20)
    asked = f"you requested {prompt + limit} tokens ({prompt} in the messages, {limit} in the completion)"
    return {"status": 400, "text": f"This model's maximum context length is 8000 tokens. However, {asked}."}


def test_an_output_limit_as_large_as_the_window_leaves_room_for_the_prompt(scratch):
    model = scratch.model(sharing_its_window)
    scratch.run(model, "--context-window", 8000, "--max-output-tokens", 8000).expect("completed")
    assert len(model.requests) == 2 and model.requests[0].body["max_tokens"] > 6000


def test_an_output_limit_that_fills_an_unknown_window_is_lowered(scratch):
    model = scratch.model(sharing_its_window)
    (warning,) = scratch.run(model, "--max-output-tokens", 8000).expect("completed")["warnings"]
    assert "output limit is lowered to 4000" in warning
