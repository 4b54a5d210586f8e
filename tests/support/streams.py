"""A whole answer as the stream that its provider would send. The vendors' SDKs are tested to read these."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]

# Follows the last event of a chat completion.
END = "[DONE]"


def events(body: object) -> list[Json | str]:
    """Empty for a body that is no well-formed answer, which can only be sent whole."""
    if not isinstance(body, dict) or body.get("error"):
        return []
    if body.get("object") == "chat.completion":
        return [*_chat(body), END]
    if body.get("object") == "response":
        return [{**event, "sequence_number": n} for n, event in enumerate(_responses(body))]
    if body.get("type") == "message":
        return list(_messages(body))
    return list(_gemini(body)) if "candidates" in body else []


def media_type(path: str) -> str:
    return "application/vnd.amazon.eventstream" if _is_bedrock(path) else "text/event-stream; charset=utf-8"


def framed(stream: Iterable[Json | str], path: str = "") -> Iterator[bytes]:
    for event in stream:
        data = event if isinstance(event, str) else json.dumps(event)
        if _is_bedrock(path):
            payload = {"bytes": base64.b64encode(data.encode()).decode()}
            yield aws_frame({":message-type": "event", ":event-type": "chunk"}, payload)
        else:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            yield f"{name}data: {data}\n\n".encode()


def aws_frame(headers: dict[str, str], payload: Json) -> bytes:
    packed = b""
    for name, value in {**headers, ":content-type": "application/json"}.items():
        packed += struct.pack(
            f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode()
        )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(packed) + len(data), len(packed))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + packed + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def _is_bedrock(path: str) -> bool:
    return path.endswith("/invoke-with-response-stream")


def _pieces(text: str) -> list[str]:
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)] or [""]


def _chat(body: Json) -> Iterator[Json]:
    choice = body["choices"][0]
    head = {**body, "object": "chat.completion.chunk", "usage": None}

    def chunk(delta: Json, **fields: object) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None, **fields}]}

    yield chunk({"role": "assistant"})
    message = choice["message"]
    # The reasoning comes before the text.
    for name in sorted(message.keys() - {"role", "tool_calls"}, reverse=True):
        value = message[name]
        if name == "reasoning_details":
            for index, detail in enumerate(value):
                unsigned = {key: part for key, part in detail.items() if key != "signature"}
                yield from (
                    chunk({name: [{**unsigned, "index": index, "text": text}]})
                    for text in _pieces(detail["text"])
                )
                yield chunk({name: [{**detail, "index": index, "text": ""}]})
        else:
            yield from (
                chunk({name: part}) for part in (_pieces(value) if isinstance(value, str) else [value])
            )
    for index, call in enumerate(message.get("tool_calls") or []):
        yield chunk(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for part in _pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    yield chunk({}, **{name: value for name, value in choice.items() if name != "message"})
    if "usage" in body:
        yield {**head, "choices": [], "usage": body["usage"]}


def _responses(body: Json) -> Iterator[Json]:
    yield {
        "type": "response.created",
        "response": {**body, "status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "summary", "arguments") if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}}
        for n, part in enumerate(item.get("summary", [])):
            for text in _pieces(part["text"]):
                yield {
                    "type": "response.reasoning_summary_text.delta",
                    **at,
                    "summary_index": n,
                    "delta": text,
                }
        for n, part in enumerate(item.get("content", [])):
            field = "refusal" if part["type"] == "refusal" else "text"
            yield {
                "type": "response.content_part.added",
                **at,
                "content_index": n,
                "part": {**part, field: ""},
            }
            for text in _pieces(part[field]):
                yield {
                    "type": f"response.{part['type']}.delta",
                    **at,
                    "content_index": n,
                    "delta": text,
                    "logprobs": [],
                }
        if "arguments" in item:
            for text in _pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **at, "delta": text}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _messages(body: Json) -> Iterator[Json]:
    ending = {name: body.get(name) for name in ("stop_reason", "stop_details")}
    start = {**body, **dict.fromkeys(ending), "content": [], "usage": {**body["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(body["content"]):
        empty = {
            name: type(block[name])() for name in ("text", "thinking", "signature", "input") if name in block
        }
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        deltas: list[Json] = []
        for name in ("text", "thinking"):
            if name in block:
                deltas += [{"type": f"{name}_delta", name: part} for part in _pieces(block[name])]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if block.get("input"):
            deltas += [
                {"type": "input_json_delta", "partial_json": part}
                for part in _pieces(json.dumps(block["input"]))
            ]
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": ending,
        "usage": {"output_tokens": body["usage"]["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _gemini(body: Json) -> Iterator[Json]:
    candidate = body["candidates"][0]

    def chunk(part: Json) -> Json:
        content = {"role": "model", "parts": [part]}
        return {"candidates": [{"content": content, "index": 0}], "modelVersion": body["modelVersion"]}

    last: Json = {"text": ""}
    for part in candidate["content"]["parts"]:
        if "text" not in part:
            yield chunk(part)
            continue
        unsigned = dict(part)
        # A text's signature comes after it, on an empty one.
        if signature := unsigned.pop("thoughtSignature", None):
            last["thoughtSignature"] = signature
        yield from (chunk({**unsigned, "text": text}) for text in _pieces(part["text"]))
    yield {**body, "candidates": [{**candidate, "content": {"role": "model", "parts": [last]}}]}
