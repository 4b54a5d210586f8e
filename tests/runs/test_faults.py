"""A provider's faults are reported as what they are, and are not blamed on the model."""

import pytest
from authority import Authority
from scripted_model import DONE, ScriptedModel

from .protocols import ANTHROPIC, CHAT, GEMINI, OPENROUTER, RESPONSES
from .readings import go_on, told
from .scripts import completion, in_order, typing

NEVER = typing("touch never")


def error(status, message, **fields):
    return {"status": status, "body": {"error": {"message": message, **fields}}}


def finishing(protocol, reason, text=NEVER, **fields):
    turn = protocol.answer(text)
    if protocol is GEMINI:
        turn["body"]["candidates"][0].update(finishReason=reason, **fields)
    elif protocol is ANTHROPIC:
        turn["body"].update(stop_reason=reason, **fields)
    else:
        turn["body"]["choices"][0].update(finish_reason=reason, **fields)
    return turn


@pytest.mark.parametrize(
    ("protocol", "fault", "words"),
    [
        (CHAT, finishing(CHAT, "abort"), "abort"),
        (CHAT, finishing(CHAT, "insufficient_system_resource"), "insufficient_system_resource"),
        (OPENROUTER, finishing(OPENROUTER, "error"), "gave up"),
        (CHAT, error(400, "Failed to call a function.", code="tool_use_failed"), "Failed to call"),
        (
            OPENROUTER,
            error(402, "Retry later.", metadata={"reason": "in_flight_budget_exhausted"}),
            "Retry later",
        ),
        (GEMINI, finishing(GEMINI, "MALFORMED_FUNCTION_CALL", finishMessage="Bad call: x("), "Bad call: x("),
        (OPENROUTER, error(502, "Provider returned error", metadata={"raw": "No capacity."}), "No capacity."),
    ],
    ids=["sglang", "deepseek", "openrouter", "groq", "in flight", "gemini", "upstream's words"],
)
def test_a_fault_of_the_server_is_tried_again_and_costs_no_step(scratch, protocol, fault, words):
    model = scratch.model(in_order(fault, fault, fault, protocol.answer(DONE)))
    stopped = scratch.run(model, "--llm-retries", 1, name=protocol.model).expect(
        "incomplete", "llm_unavailable"
    )
    assert stopped["steps_used"] == 0 and words in stopped["detail"]
    assert go_on(scratch, "resume", stopped).expect("completed")["steps_used"] == 2
    assert scratch.read("never") is None and model.requests[0].body == model.requests[3].body


def refusing_response():
    turn = RESPONSES.answer("x")
    turn["body"]["output"][0]["content"] = [{"type": "refusal", "refusal": "I cannot help."}]
    return turn


DETAILS = {"type": "refusal", "category": "cyber", "explanation": "Declined."}


@pytest.mark.parametrize(
    ("protocol", "refusal", "words"),
    [
        (ANTHROPIC, finishing(ANTHROPIC, "refusal", stop_details=DETAILS), "Declined. (category: cyber)"),
        (
            CHAT,
            completion("", choice={"message": {"content": None, "refusal": "I cannot help."}}),
            "I cannot help.",
        ),
        (RESPONSES, refusing_response(), "I cannot help."),
    ],
    ids=["anthropic", "chat", "responses"],
)
def test_a_refusal_stops_the_run_in_the_providers_words(scratch, protocol, refusal, words):
    model = scratch.model(refusal)
    result = scratch.run(model, name=protocol.model).expect("failed", "bad_request")
    assert "the model refused" in result["detail"] and words in result["detail"]
    assert len(model.requests) == 1 and scratch.read("never") is None


def test_a_history_that_gemini_rejects_is_not_sent_again(scratch):
    model = scratch.model(finishing(GEMINI, "MISSING_THOUGHT_SIGNATURE"))
    result = scratch.run(model, name=GEMINI.model).expect("failed", "bad_request")
    assert "MISSING_THOUGHT_SIGNATURE" in result["detail"]
    assert len(model.requests) == 1 and scratch.read("never") is None


def test_a_filtered_reply_is_not_told_to_write_less(scratch):
    model = scratch.model(finishing(GEMINI, "RECITATION", finishMessage="Too like a source."))
    detail = scratch.run(model, name=GEMINI.model).expect("failed", "unusable_replies")["detail"]
    assert "RECITATION: Too like a source." in detail and "Write less" not in detail
    assert scratch.read("never") is None


def test_geminis_continuation_is_a_cut_off(scratch):
    model = scratch.model(finishing(GEMINI, "CONTINUATION"))
    assert "cut off" in scratch.run(model, name=GEMINI.model).expect("failed", "unusable_replies")["detail"]
    assert scratch.read("never") is None


def test_a_reply_that_is_all_reasoning_is_called_that(scratch):
    model = scratch.model(CHAT.answer("", thought=NEVER))
    assert "wholly as reasoning" in scratch.run(model).expect("failed", "unusable_replies")["detail"]
    assert "wholly as reasoning" in told(model, 1) and scratch.read("never") is None


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "You have reached your specified API usage limits."),
        (429, "This would exceed your monthly spend limit."),
    ],
)
def test_a_spend_cap_is_a_refused_key(scratch, status, words):
    model = scratch.model(ANTHROPIC.error(status, words))
    assert words in scratch.run(model, name=ANTHROPIC.model).expect("failed", "key_refused")["detail"]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("env", "words"), [({"GOOGLE_API_KEY": "k"}, "from GOOGLE_API_KEY"), ({}, "GEMINI_API_KEY is not set")]
)
def test_an_error_names_the_url_and_the_keys_variable(scratch, env, words):
    model = scratch.model(GEMINI.error(404, "Not found."))
    detail = scratch.run(model, name="gemini/m", env=env).expect("failed", "bad_request")["detail"]
    assert f"{model.url}/models/m:streamGenerateContent;" in detail and words in detail


def test_an_outage_is_waited_out_for_ten_minutes_whatever_the_count(scratch):
    down = {"status": 503, "text": "Down."}
    run = scratch.start_run(scratch.model(in_order(down, DONE)))
    assert "retrying for up to 10m: " in run.wait().ok().stderr


def test_an_outage_that_outlasts_its_time_stops_the_run(scratch):
    model = scratch.model({"status": 502, "text": "Down."})
    scratch.run(model, "--llm-outage", "2s").expect("incomplete", "llm_unavailable")
    assert model.requests[-1].at - model.requests[0].at > 1.9


def test_given_retries_rule_over_the_outages_time(scratch):
    model = scratch.model({"status": 502})
    scratch.run(model, "--llm-outage", "1h", "--llm-retries", 1).expect("incomplete", "llm_unavailable")
    assert len(model.requests) == 2


def test_a_private_authority_is_trusted_once_it_is_named(scratch):
    authority = Authority(scratch.home)
    model = ScriptedModel(DONE)
    model.socket = authority.serving().wrap_socket(model.socket, server_side=True)
    model.url = model.url.replace("http", "https")
    with model:
        stopped = scratch.run(model).expect("incomplete", "llm_unavailable")
        assert "SSL_CERT_FILE" in stopped["detail"]
        go_on(scratch, "resume", stopped, env={"SSL_CERT_FILE": str(authority.ca)}).expect("completed")
