"""Answers are streamed, and only a stream that reached its end is an answer."""

import base64
import json
import threading
import time

import pytest
import streams
from scripted_model import DONE

from .memory import peak_mib
from .protocols import ANTHROPIC, CHAT, GEMINI, PROTOCOLS, RESPONSES, USAGE, Call, conforms
from .readings import agent_steps, exported
from .screen import Screen
from .scripts import in_order, typing

each = pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
NO_RETRIES = ["--llm-retries", 0]


def frames(turn):
    return list(streams.framed(streams.events(turn["body"])))


def unfinished(protocol):
    """All of a reply's text, and not the event that says how it ended."""
    ending = {CHAT: 3, RESPONSES: 1, ANTHROPIC: 2, GEMINI: 1}.get(protocol, 3)
    return frames(protocol.answer(typing("touch never")))[:-ending]


def as_its_sdk_reads(protocol, url):
    """The text, the calls and the tokens of a streamed answer."""
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
    if protocol is ANTHROPIC:
        import anthropic

        with anthropic.Anthropic(api_key="k", base_url=url.removesuffix("/v1")).messages.stream(
            max_tokens=9, **asked
        ) as stream:
            message = stream.get_final_message()
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        usage = message.usage
        return (
            stream.get_final_text(),
            calls,
            usage.input_tokens + usage.cache_read_input_tokens,
            usage.output_tokens,
        )
    if protocol is GEMINI:
        from google import genai

        client = genai.Client(api_key="k", http_options={"base_url": url})
        chunks = list(client.models.generate_content_stream(model="m", contents="Hi."))
        calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or []]
        usage = chunks[-1].usage_metadata
        written = usage.candidates_token_count + usage.thoughts_token_count
        return "".join(chunk.text or "" for chunk in chunks), calls, usage.prompt_token_count, written

    import openai

    client = openai.OpenAI(api_key="k", base_url=url)
    if protocol is RESPONSES:
        with client.responses.stream(model="m", input="Hi.") as stream:
            response = stream.get_final_response()
        calls = [
            (item.name, json.loads(item.arguments))
            for item in response.output
            if item.type == "function_call"
        ]
        return response.output_text, calls, response.usage.input_tokens, response.usage.output_tokens
    with client.chat.completions.stream(**asked) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    return message.content, calls, completion.usage.prompt_tokens, completion.usage.completion_tokens


def rich_answer(protocol):
    calls = [
        Call(f"call_{n}", "bash_command", {"keystrokes": f'echo "é{n}"\n', "duration": 2.5}) for n in (1, 2)
    ]
    return protocol.answer("Two lines,\n\ndata: and 😀.", calls, thought="Let me see.")


@each
def test_the_vendors_sdk_reads_a_stream_as_deckhand_does(scratch, protocol):
    model = scratch.model(rich_answer(protocol))
    ended = scratch.run(model, "--dialect", "tools", "--confirm", "always", name=protocol.model)
    assert model.requests[0].wants_stream
    (step,) = agent_steps(exported(scratch, ended.expect("awaiting_confirm")))
    calls = [(call["function_name"], call["arguments"]) for call in step["tool_calls"]]
    ours = (
        step["extra"]["analysis"],
        calls,
        step["metrics"]["prompt_tokens"],
        step["metrics"]["completion_tokens"],
    )
    assert ours == as_its_sdk_reads(protocol, model.url) and step["reasoning_content"] == "Let me see."


@each
def test_each_event_of_the_test_streams_has_its_sdks_type(protocol):
    from anthropic.types import RawMessageStreamEvent
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent

    types = {
        RESPONSES: ResponseStreamEvent,
        ANTHROPIC: RawMessageStreamEvent,
        GEMINI: GenerateContentResponse,
    }
    events = [event for event in streams.events(rich_answer(protocol)["body"]) if event != streams.END]
    assert len(events) > 8
    for event in events:
        conforms(types.get(protocol, ChatCompletionChunk), event)


def test_botocore_reads_bedrocks_test_stream():
    from botocore.eventstream import EventStreamBuffer

    events = streams.events(rich_answer(ANTHROPIC)["body"])
    buffer = EventStreamBuffer()
    buffer.add_data(b"".join(streams.framed(events, "/invoke-with-response-stream")))
    assert [json.loads(base64.b64decode(json.loads(frame.payload)["bytes"])) for frame in buffer] == events


@each
def test_one_body_in_place_of_a_stream_is_taken(scratch, protocol):
    model = scratch.model({**protocol.answer(DONE), "whole": True})
    result = scratch.run(model, name=protocol.model).expect("completed")
    assert model.requests[0].wants_stream and {field: result[field] / 2 for field in USAGE} == USAGE


@pytest.mark.parametrize(
    "flags", [["--stream=false"], ["--extra-body", '{"stream": false}'], ["--token-ids"]]
)
@pytest.mark.parametrize("protocol", [CHAT, GEMINI], ids=str)
def test_no_stream_is_asked_for_if_the_user_says_so_or_wants_token_ids(scratch, protocol, flags):
    model = scratch.model(protocol.answer(DONE))
    scratch.run(model, *flags, name=protocol.model).expect("completed")
    assert not model.requests[0].wants_stream and "stream_options" not in model.requests[0].body


@each
def test_nothing_is_typed_from_a_stream_that_ends_early(scratch, protocol):
    model = scratch.model(in_order({"chunks": unfinished(protocol)}, protocol.answer(DONE)))
    assert scratch.run(model, name=protocol.model).expect("completed")["steps_used"] == 2
    assert scratch.read("never") is None


@pytest.mark.parametrize(
    ("protocol", "event", "outcome"),
    [
        (CHAT, {"error": {"message": "Its words.", "type": "server_error"}}, "llm_unavailable"),
        (
            CHAT,
            {"choices": [{"finish_reason": "error", "error": {"code": 402, "message": "Its words."}}]},
            "key_refused",
        ),
        (CHAT, {"object": "error", "code": 400, "message": "Its words."}, "bad_request"),
        (
            RESPONSES,
            {"type": "error", "code": "rate_limit_exceeded", "message": "Its words."},
            "llm_unavailable",
        ),
        (
            RESPONSES,
            {
                "type": "response.failed",
                "response": {"error": {"code": "invalid_prompt", "message": "Its words."}},
            },
            "bad_request",
        ),
        (
            ANTHROPIC,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Its words."}},
            "llm_unavailable",
        ),
        (GEMINI, {"error": {"code": 500, "message": "Its words.", "status": "INTERNAL"}}, "llm_unavailable"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_an_error_in_a_stream_is_an_error_whatever_follows_it(scratch, protocol, event, outcome):
    begun = unfinished(protocol)
    rest = frames(protocol.answer(typing("touch never")))[len(begun) :]
    model = scratch.model({"chunks": [*begun, *streams.framed([event]), *rest]})
    result = scratch.run(model, *NO_RETRIES, name=protocol.model).json
    assert (result["incomplete_reason"] or result["failure_reason"]) == outcome
    assert "Its words." in result["detail"] and scratch.read("never") is None


def test_nothing_is_typed_from_a_message_that_a_gateway_closes_early(scratch):
    closed = [*unfinished(ANTHROPIC), frames(ANTHROPIC.answer(DONE))[-1]]
    model = scratch.model(in_order({"chunks": closed}, ANTHROPIC.answer(DONE)))
    assert scratch.run(model, name=ANTHROPIC.model).expect("completed")["steps_used"] == 2
    assert scratch.read("never") is None


def test_geminis_chunks_may_come_as_one_list_with_an_error_among_them(scratch):
    first = {"candidates": [{"content": {"parts": [{"text": DONE[:9]}]}}]}
    last = {"candidates": [{"content": {"parts": [{"text": DONE[9:]}]}, "finishReason": "STOP"}]}
    error = {"error": {"code": 503, "message": "overloaded"}}
    lists = [{"chunks": [json.dumps(chunks).encode()]} for chunks in ([last, error], [first, last])]
    model = scratch.model(in_order(*lists))
    assert scratch.run(model, name=GEMINI.model).expect("completed")["steps_used"] == 2
    assert len(model.requests) == 3


def test_geminis_error_after_its_last_event_is_read(scratch):
    error = json.dumps({"error": {"code": 429, "message": "Over its spending cap."}}, indent=2)
    model = scratch.model({"chunks": [*unfinished(GEMINI), error.encode()]})
    assert "spending cap" in scratch.run(model, name=GEMINI.model).expect("failed", "key_refused")["detail"]


@pytest.mark.parametrize(("whole", "label"), [(False, "application/json"), (True, "text/event-stream")])
def test_a_wrong_content_type_changes_nothing(scratch, whole, label):
    model = scratch.model({"text": DONE, "whole": whole, "headers": {"Content-Type": label}})
    scratch.run(model, *NO_RETRIES).expect("completed")


def stalling(chunks, filler=None):
    """Sends `chunks`, and then nothing but `filler`, for as long as a test may last."""

    def stream():
        yield from chunks
        for _ in range(600):
            time.sleep(0.1)
            yield from [filler] if filler else []

    return lambda _: {"chunks": stream()}


@pytest.mark.parametrize("filler", [None, b": still here\n\n", b'event: ping\ndata: {"type": "ping"}\n\n'])
def test_a_stream_that_goes_silent_or_only_keeps_alive_times_out(scratch, filler):
    model = scratch.model(stalling(unfinished(ANTHROPIC), filler))
    ended = scratch.run(model, "--llm-timeout", "0.5s", *NO_RETRIES, name=ANTHROPIC.model)
    ended.expect("incomplete", "llm_timeout")
    assert scratch.read("never") is None


def test_a_healthy_stream_may_last_longer_than_the_timeout(scratch):
    def slowly():
        for _ in range(35):
            time.sleep(0.1)
            yield from streams.framed([{"choices": [{"delta": {"content": " "}}]}])
        yield from frames(CHAT.answer(DONE))

    model = scratch.model(in_order({"chunks": slowly()}, DONE))
    scratch.run(model, "--llm-timeout", "3s", *NO_RETRIES).expect("completed")


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, ANTHROPIC], ids=str)
def test_the_last_event_ends_a_call_though_the_connection_stays_open(scratch, protocol):
    model = scratch.model(stalling(frames(protocol.answer(DONE))))
    scratch.run(model, "--llm-timeout", "20s", *NO_RETRIES, name=protocol.model).expect("completed")


MIB_OF_TEXT = b'data: {"choices": [{"delta": {"content": "%b"}}]}\n\n' % (b"x" * (1 << 20))


@pytest.mark.parametrize(
    "chunks", [[MIB_OF_TEXT] * 200, [b"data: ", *[b"x" * (1 << 20)] * 200]], ids=["text", "one event"]
)
def test_a_stream_is_held_to_the_limit_for_an_answer(scratch, chunks):
    run = scratch.start_run(scratch.model({"chunks": chunks}))
    assert peak_mib(run) < 64
    assert "16 MiB" in run.wait().expect("incomplete", "llm_unavailable")["detail"]


def test_a_person_sees_the_countdown_and_then_the_reply_as_it_comes(scratch):
    seen = threading.Event()

    def chunks():
        yield from streams.framed([{"choices": [{"delta": {"reasoning": "Half a \x1b]0;thought."}}]}])
        seen.wait(60)
        yield from frames(CHAT.answer(DONE))

    down = {"status": 503, "text": "Down.", "headers": {"Retry-After": "3"}}
    model = scratch.model(in_order(down, {"chunks": chunks()}, DONE))
    screen = Screen(scratch, "run", "Task.", "--model", "openai/m", "--base-url", model.url)
    screen.await_text("giving up in 9m 5")
    screen.await_text("Half a \\u001b]0;thought.")
    seen.set()
    assert screen.wait() == 0
