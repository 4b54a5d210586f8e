"""What each provider is sent, and what is made of its answers and errors."""

import json
from urllib.parse import unquote

import pytest
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, OPENROUTER, PROTOCOLS, RESPONSES, SIGNATURE, USAGE, Call
from .readings import agent_steps, exported, go_on
from .scripts import NOOP, completion, in_order, typing

each = pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
TOOLS = ["--dialect", "tools"]


def run(scratch, protocol, turns, *flags, **options):
    model = scratch.model(in_order(*turns))
    return model, scratch.run(model, *flags, **{"name": protocol.model, **options})


def bash(call_id, line):
    return Call(call_id, "bash_command", {"keystrokes": f"{line}\n", "duration": 30})


def claims(protocol):
    return [protocol.answer("", [Call(f"claim_{n}", "mark_task_complete", {})]) for n in (1, 2)]


def assert_answered(history):
    calls, results = ([item.id for item in history if item.kind == kind] for kind in ("call", "result"))
    assert calls == results and calls


@each
def test_a_run_sends_its_history_and_records_the_usage(scratch, protocol):
    written = f"\n {typing('echo n$((6*7))')}\n"
    turns = [protocol.answer(written), protocol.answer(DONE)]
    model, ended = run(scratch, protocol, turns, "--raw-content", env={protocol.variable: "the-key"})
    result = ended.expect("completed")
    assert {(request.path, protocol.key(request)) for request in model.requests} == {
        (protocol.path, "the-key")
    }
    assert protocol is GEMINI or model.requests[0].body["model"] == protocol.name
    assert not protocol.tools(model.requests[0])

    first, second, third = map(protocol.history, model.requests)
    assert [item.kind for item in third] == ["user", "assistant", "user", "assistant", "user"]
    assert (first, second) == (third[:1], third[:3])
    assert "Do the task." in third[0].value and third[1].value == written and "n42" in third[2].value

    step = agent_steps(exported(scratch, result))[0]
    assert {field: step["metrics"][field] for field in USAGE} == USAGE
    assert (step["model_name"], step["message"]) == (f"{protocol.name}-answered", written)
    assert {field: result[field] / 3 for field in USAGE} == USAGE


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        (CHAT, {"max_completion_tokens": 20000, "reasoning_effort": "high"}),
        (
            RESPONSES,
            {"max_output_tokens": 20000, "reasoning.effort": "high", "store": False},
        ),
        (ANTHROPIC, {"max_tokens": 20000, "thinking.type": "enabled"}),
        (OPENROUTER, {"max_tokens": 20000, "reasoning_effort": "high"}),
        (
            GEMINI,
            {
                "generationConfig.temperature": 0.5,
                "generationConfig.maxOutputTokens": 20000,
                "generationConfig.thinkingConfig.includeThoughts": True,
            },
        ),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_options_have_the_providers_own_names(scratch, protocol, expected):
    flags = ["--temperature", 0.5, "--max-output-tokens", 20000, "--reasoning-effort", "high"]
    flags += ["--extra-body", '{"mine": {"a": [1]}}', "--header", "X-Team: a: b"]
    model, ended = run(scratch, protocol, [protocol.answer(DONE)], *flags)
    ended.expect("completed")
    request = model.requests[0]
    assert protocol.history(request) and request.headers["x-team"] == "a: b"
    for path, value in {**expected, "mine.a": [1]}.items():
        found = request.body
        for name in path.split("."):
            found = found[name]
        assert found == value, path


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, ANTHROPIC, GEMINI], ids=str)
def test_a_name_that_ends_like_an_effort_is_sent_whole_and_no_reasoning_is_asked_for(scratch, protocol):
    model, ended = run(scratch, protocol, [protocol.answer(DONE)], name=f"{protocol.provider}/qwen3-max")
    ended.expect("completed")
    body = model.requests[0].body
    assert (
        "/qwen3-max:" in unquote(model.requests[0].path)
        if protocol is GEMINI
        else body["model"] == "qwen3-max"
    )
    asked = {*body, *body.get("generationConfig", {})}
    assert not asked & {"reasoning", "reasoning_effort", "thinking", "thinkingConfig", "temperature"}


@pytest.mark.parametrize(("suffix", "path"), [("/", ""), ("?api-version=1", "?api-version=1")])
def test_a_base_url_may_end_in_a_slash_or_a_query(scratch, suffix, path):
    model = scratch.model(DONE)
    scratch.deckhand("run", "Task.", "--model", "openai/Org/Name:8b", "--base-url", model.url + suffix).ok()
    assert (model.requests[0].path, model.requests[0].body["model"]) == (CHAT.path + path, "Org/Name:8b")


@each
def test_every_tool_call_gets_its_result(scratch, protocol):
    calls = [bash("one", "echo a > f"), bash("two", "echo n$((6*7))")]
    model, ended = run(scratch, protocol, [protocol.answer("Writing.", calls), *claims(protocol)], *TOOLS)
    ended.expect("completed")
    offered = protocol.tools(model.requests[0])
    assert offered.keys() == {"bash_command", "mark_task_complete", "view_image"}
    assert {"keystrokes", "duration"} <= offered["bash_command"]["properties"].keys()
    history = protocol.history(model.requests[-1])
    assert [item.kind for item in history] == [
        "user",
        "assistant",
        *["call"] * 2,
        *["result"] * 2,
        "call",
        "result",
    ]
    assert [item.value for item in history[2:4]] == [call.arguments for call in calls]
    assert_answered(history)
    assert "n42" in history[5].value and scratch.read("f") == "a\n"


@pytest.mark.parametrize("dialect", ["json", "tools"])
@each
def test_reasoning_is_recorded_and_its_signature_sent_back_after_a_resume(scratch, protocol, dialect):
    text, calls = (NOOP, []) if dialect == "json" else ("", [bash("one", "true")])
    ending = [protocol.answer(DONE)] if dialect == "json" else claims(protocol)
    turns = [protocol.answer(text, calls, thought="Let me see."), *ending]
    model, ended = run(
        scratch, protocol, turns, "--dialect", dialect, "--reasoning-effort", "low", "--max-steps", 1
    )
    result = go_on(scratch, "resume", ended.json, "--max-steps", 9).expect("completed")
    assert agent_steps(exported(scratch, result))[0]["reasoning_content"] == "Let me see."
    body = model.requests[1].body
    assert protocol.history(model.requests[1])
    if protocol is ANTHROPIC:
        assert body["messages"][1]["content"][0] == turns[0]["body"]["content"][0]
    elif protocol is OPENROUTER:
        assert (
            body["messages"][1]["reasoning_details"] == protocol.thinking("Let me see.")["reasoning_details"]
        )
    elif protocol is GEMINI:
        assert [part.get("thoughtSignature") for part in body["contents"][1]["parts"]] == [SIGNATURE]
    elif protocol is RESPONSES:
        assert "reasoning.encrypted_content" in body["include"]
        assert (body["input"][1]["type"], body["input"][1]["encrypted_content"]) == ("reasoning", SIGNATURE)


@pytest.mark.parametrize(
    ("old", "new"),
    [(GEMINI, ANTHROPIC), (ANTHROPIC, RESPONSES), (RESPONSES, GEMINI), (OPENROUTER, CHAT)],
    ids=str,
)
def test_another_provider_gets_the_calls_and_none_of_the_signatures(scratch, old, new):
    turns = [old.answer("", [bash(f"call_{n}", "true")], thought="Let me see.") for n in (1, 2)]
    _, ended = run(scratch, old, turns, *TOOLS, "--max-steps", 2)
    model = scratch.model(in_order(*claims(new)))
    flags = ["--model", new.model, "--base-url", model.url, "--max-steps", 9]
    go_on(scratch, "resume", ended.json, *flags).expect("completed")
    assert_answered(new.history(model.requests[0]))
    assert SIGNATURE not in json.dumps(model.requests[0].body)


@pytest.mark.parametrize("text", [typing("touch never"), ""], ids=["in the text", "in the reasoning"])
@each
def test_a_reply_cut_off_types_nothing_and_is_paid_for(scratch, protocol, text):
    turns = [protocol.answer(text, thought="Let me", cut=True), protocol.answer(DONE)]
    model, ended = run(scratch, protocol, turns)
    assert ended.expect("completed")["completion_tokens"] == 150 and scratch.read("never") is None
    history = protocol.history(model.requests[1])
    assert [item.kind for item in history] == ["user", "assistant", "user"] and "limit" in history[-1].value


@each
def test_the_providers_errors_are_told_apart(scratch, protocol):
    busy = [{**protocol.error(status, "Busy."), "headers": {"Retry-After": "0"}} for status in (429, 503)]
    turns = [*busy, protocol.error(400, "No such field."), protocol.error(401, "No such key.")]
    turns += (
        [protocol.error(400, "Too much.", "context_length_exceeded")] if protocol in (CHAT, RESPONSES) else []
    )
    model, ended = run(scratch, protocol, turns)
    assert "No such field." in ended.expect("failed", "bad_request")["detail"] and len(model.requests) == 3
    assert "No such key." in go_on(scratch, "resume", ended.json).expect("failed", "key_refused")["detail"]
    if protocol in (CHAT, RESPONSES):
        go_on(scratch, "resume", ended.json).expect("incomplete", "context_budget")
    assert len(model.requests) == len(turns)


@pytest.mark.parametrize(
    ("protocol", "error"),
    [
        (GEMINI, (400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID")),
        (CHAT, (429, "You exceeded your current quota.", "insufficient_quota")),
        (OPENROUTER, (402, "Insufficient credits.")),
    ],
    ids=["gemini", "openai", "openrouter"],
)
def test_a_key_refused_under_another_status_is_not_retried(scratch, protocol, error):
    model, ended = run(scratch, protocol, [protocol.error(*error)], "--llm-retries", 1)
    ended.expect("failed", "key_refused")
    assert len(model.requests) == 1


def test_a_rate_limit_that_counts_tokens_is_no_overflow(scratch):
    limit = CHAT.error(
        429, "Rate limit reached on tokens per min: too many tokens, limit 30000.", "rate_limit_exceeded"
    )
    run(scratch, CHAT, [limit], "--llm-retries", 0)[1].expect("incomplete", "llm_unavailable")


def test_geminis_delay_in_the_error_is_obeyed(scratch):
    limit = GEMINI.error(429, "You exceeded your current quota, please check your plan and billing details.")
    limit["body"]["error"]["details"] = [
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "2.5s"}
    ]
    model, ended = run(scratch, GEMINI, [limit, GEMINI.answer(DONE)])
    ended.expect("completed")
    assert model.requests[1].at - model.requests[0].at >= 2.5


def test_a_response_that_failed_under_status_200_is_retried(scratch):
    failed = RESPONSES.answer("")
    failed["body"].update(status="failed", error={"code": "server_error", "message": "Oops."}, usage=None)
    assert run(scratch, RESPONSES, [failed, RESPONSES.answer(DONE)])[1].expect("completed")["steps_used"] == 2


def test_a_prompt_that_gemini_blocks_fails_the_run_with_the_reason(scratch):
    blocked = {"body": {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}}
    _, ended = run(scratch, GEMINI, [blocked], "--llm-retries", 0)
    assert "PROHIBITED_CONTENT" in ended.expect("failed", "bad_request")["detail"]


@pytest.mark.parametrize("dialect", ["json", "tools"])
@pytest.mark.parametrize("protocol", [ANTHROPIC, OPENROUTER], ids=str)
def test_claude_is_asked_to_cache_up_to_the_latest_message(scratch, protocol, dialect):
    turns = [protocol.answer(DONE)] if dialect == "json" else claims(protocol)
    model, ended = run(scratch, protocol, turns, "--dialect", dialect)
    ended.expect("completed")
    for request in model.requests:
        assert (
            "cache_control" in request.body or "cache_control" in request.body["messages"][-1]["content"][-1]
        )
        assert json.dumps(request.body).count('"cache_control"') <= 4


def test_anthropics_blocks_go_back_unchanged_and_in_order(scratch):
    turn = ANTHROPIC.answer("Looking.", [bash("one", "true")], thought=" First. \n")
    content = turn["body"]["content"]
    content[1:1] = [
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {**content[0], "thinking": "", "signature": "s"},
    ]
    model, ended = run(scratch, ANTHROPIC, [turn, *claims(ANTHROPIC)], *TOOLS)
    ended.expect("completed")
    assert model.requests[2].body["messages"][1]["content"] == content
    assert model.requests[0].headers["anthropic-version"] == "2023-06-01"


def test_a_number_is_anthropics_thinking_budget(scratch):
    flags = ["--reasoning-effort", 2000, "--max-output-tokens", 4000]
    model, _ = run(scratch, ANTHROPIC, [ANTHROPIC.answer(DONE)], *flags)
    assert (model.requests[0].body["thinking"]["budget_tokens"], model.requests[0].body["max_tokens"]) == (
        2000,
        4000,
    )


def test_a_reply_that_anthropic_stopped_early_types_nothing(scratch):
    turn = ANTHROPIC.answer("\n\n", [bash("one", "touch never")])
    turn["body"]["stop_reason"] = "model_context_window_exceeded"
    model, ended = run(scratch, ANTHROPIC, [turn, *claims(ANTHROPIC)], *TOOLS)
    ended.expect("completed")
    assert_answered(ANTHROPIC.history(model.requests[-1]))
    assert scratch.read("never") is None


@each
def test_the_users_fields_and_headers_replace_those_of_the_same_name(scratch, protocol):
    field = "generationConfig" if protocol is GEMINI else "temperature"
    flags = ["--temperature", 1, "--extra-body", json.dumps({field: None})]
    flags += ["--header", f"{protocol.key_header.title()}: env:OURS"]
    env = {protocol.variable: "the-providers", "OURS": "ours"}
    model, ended = run(scratch, protocol, [protocol.answer(DONE)], *flags, env=env)
    ended.expect("completed")
    assert model.requests[0].body[field] is None and protocol.key(model.requests[0]) == "ours"


def test_fields_of_an_unexpected_type_are_passed_over(scratch):
    content = [{"type": "thinking", "thinking": []}, None, {"type": "text", "text": DONE}]
    message = {"content": content, "tool_calls": None, "refusal": False, "reasoning": {"a": 1}}
    usage = {"prompt_tokens": 7, "completion_tokens": "many", "prompt_tokens_details": None}
    turn = completion("", usage, {"message": message, "finish_reason": 1, "logprobs": []}, model=None)
    result = scratch.run(scratch.model(turn), "--token-ids").expect("completed")
    step = agent_steps(exported(scratch, result))[0]
    assert step["model_name"] == "scripted"
    assert step["metrics"] == {"prompt_tokens": 7, "completion_tokens": 0}


def test_calls_go_through_the_proxy_in_the_environment(scratch):
    proxy, model = scratch.model(DONE), scratch.model(DONE)
    scratch.run(model, env={"HTTP_PROXY": proxy.url.removesuffix("/v1")}).expect("completed")
    assert proxy.requests[0].path == f"{model.url}/chat/completions" and not model.requests


@pytest.mark.parametrize(
    "fields",
    [{"reasoning": "A thought."}, {"reasoning_content": "A thought."}, {"reasoning_content": ""}],
    ids=["vllm", "deepseek", "deepseek with none"],
)
def test_reasoning_goes_back_with_its_calls_in_the_field_that_it_came_in(scratch, fields):
    turn = CHAT.answer("", [bash("one", "true")])
    turn["body"]["choices"][0]["message"].update(fields)
    model, ended = run(scratch, CHAT, [turn, *claims(CHAT)], *TOOLS)
    ended.expect("completed")
    sent = model.requests[1].body["messages"][1]
    assert {name: value for name, value in sent.items() if name.startswith("reasoning")} == fields


def test_deepseek_gets_a_reasoning_field_on_every_reply(scratch):
    model, _ = run(scratch, CHAT, claims(CHAT), *TOOLS, name="deepseek/deepseek-v4-pro")
    assert model.requests[1].body["messages"][1]["reasoning_content"] == " "


def test_what_gemini_attaches_to_a_chat_call_goes_back(scratch):
    extra = {"google": {"thought_signature": SIGNATURE}}
    turn = CHAT.answer("", [bash("one", "true")])
    turn["body"]["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra
    model, _ = run(scratch, CHAT, [turn, *claims(CHAT)], *TOOLS, name="openai/gemini-3.5-flash")
    assert model.requests[1].body["messages"][1]["tool_calls"][0]["extra_content"] == extra


def test_only_the_final_answer_is_typed_and_each_phase_goes_back(scratch):
    turn = RESPONSES.answer(typing("touch final"), thought="Let me see.")
    reasoning, final = output = turn["body"]["output"]
    draft = RESPONSES.answer(typing("touch draft"))["body"]["output"][0]
    output[1:] = [{**draft, "id": "msg_0", "phase": "commentary"}, {**final, "phase": "final_answer"}]
    model, ended = run(scratch, RESPONSES, [turn, RESPONSES.answer(DONE)])
    ended.expect("completed")
    assert (scratch.read("final"), scratch.read("draft")) == ("", None)
    sent = model.requests[1].body["input"]
    assert RESPONSES.history(model.requests[1]) and sent[1] == reasoning
    assert [item["phase"] for item in sent[2:4]] == ["commentary", "final_answer"]


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, ANTHROPIC], ids=str)
def test_no_id_goes_back_twice_and_no_name_that_a_server_would_refuse(scratch, protocol):
    twice = protocol.answer("", [bash("same", "true"), bash("same", "false")])
    odd = protocol.answer("", [Call("same", "bash_command<|channel|>commentary", {})])
    model, ended = run(scratch, protocol, [twice, odd, *claims(protocol)], *TOOLS)
    ended.expect("completed")
    earlier, history = map(protocol.history, model.requests[-2:])
    assert_answered(history)
    assert len({item.id for item in history if item.kind == "call"}) == 4
    assert '"bash_command__channel__commentary"' in json.dumps(model.requests[-1].body)
    assert history[: len(earlier)] == earlier


def test_extra_fields_are_merged_into_the_requests_own_objects(scratch):
    flags = ["--max-output-tokens", 999, "--extra-body", '{"generationConfig": {"topP": 0.9}}']
    model, _ = run(scratch, GEMINI, [GEMINI.answer(DONE)], *flags)
    assert model.requests[0].body["generationConfig"] == {"maxOutputTokens": 999, "topP": 0.9}


def test_an_extra_object_of_another_type_replaces_the_requests_own(scratch):
    flags = ["--reasoning-effort", "high", "--extra-body", '{"thinking": {"type": "disabled"}}']
    model, _ = run(scratch, ANTHROPIC, [ANTHROPIC.answer(DONE)], *flags)
    assert model.requests[0].body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES], ids=str)
def test_nothing_turns_openais_caching_off_behind_a_gateway(scratch, protocol):
    model, _ = run(scratch, protocol, [protocol.answer(DONE)], name=f"{protocol.provider}/gpt-5.6-sol")
    assert "prompt_cache_options" not in model.requests[0].body


def test_claudes_cache_is_looked_for_where_the_last_request_left_it(scratch):
    many = ANTHROPIC.answer("", [bash(f"call_{n}", "true") for n in range(15)])
    model, _ = run(scratch, ANTHROPIC, [many, *claims(ANTHROPIC)], *TOOLS)
    marked = ["cache_control" in message["content"][-1] for message in model.requests[2].body["messages"]]
    assert marked == [False, False, True, False, True]


def test_mistral_gets_no_message_straight_after_the_results_of_calls(scratch):
    model, ended = run(scratch, CHAT, claims(CHAT), *TOOLS, "--max-steps", 1, name="mistral/m")
    go_on(scratch, "resume", ended.json, "--max-steps", 2, "--message", "On.")
    roles = [message["role"] for message in model.requests[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


def test_a_server_that_asks_for_responses_gets_it(scratch):
    refusal = CHAT.error(400, "Function tools with reasoning are not supported here. Use /v1/responses.")
    model, ended = run(scratch, CHAT, [refusal, *claims(RESPONSES)], *TOOLS, name="openai/ours")
    ended.expect("completed")
    assert [request.path for request in model.requests] == [CHAT.path, RESPONSES.path, RESPONSES.path]
