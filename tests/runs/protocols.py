"""Each provider's wire format. Answers are checked against, and requests read with, its SDK's own types."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter
from scripted_model import Json, Request

# Every answer reports this: 1,000 tokens in, 600 of them from the cache; 50 out, 20 of them reasoning.
USAGE = {"prompt_tokens": 1000, "cached_tokens": 600, "completion_tokens": 50}
SIGNATURE = base64.b64encode(b"signed by the provider").decode()


class Call(NamedTuple):
    id: str
    name: str
    arguments: Json


class Item(NamedTuple):
    """A piece of a history: `user`, `assistant`, `call`, `result` or `image`, which is a data URL."""

    kind: str
    value: str | Json
    id: str | None = None


_adapter = cache(TypeAdapter)


def conforms(shape: type, value: object) -> None:
    """Pydantic checks an `Iterable` field only as it is read, so this reads everything."""

    def read(part: object) -> None:
        if isinstance(part, dict | list | Iterator):
            for inner in part.values() if isinstance(part, dict) else part:
                read(inner)

    read(_adapter(shape).validate_python(value))


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) and content else content or []


class Protocol:
    provider: str
    name: str
    variable: str
    path: str
    key_header = "authorization"

    def __str__(self) -> str:
        return self.provider

    @property
    def model(self) -> str:
        return f"{self.provider}/{self.name}"

    def key(self, request: Request) -> str:
        return request.headers[self.key_header].removeprefix("Bearer ")

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"status": status, "body": {"error": {"message": message, "type": "error", "code": code}}}


class Chat(Protocol):
    provider, name, variable, path = "openai", "gpt-5.2", "OPENAI_API_KEY", "/v1/chat/completions"

    def thinking(self, thought: str) -> Json:
        """OpenAI hides reasoning; this is where SGLang, llama.cpp and DeepSeek put it."""
        return {"reasoning_content": thought}

    def answer(self, text: str, calls: Sequence[Call] = (), thought: str = "", cut: bool = False) -> Json:
        from openai.types.chat import ChatCompletion

        message = {
            "role": "assistant",
            "content": text or None,
            **(self.thinking(thought) if thought else {}),
        }
        for call in calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        finish = "length" if cut else "tool_calls" if calls else "stop"
        body = {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": f"{self.name}-answered",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": 1000,
                "completion_tokens": 50,
                "total_tokens": 1050,
                "prompt_tokens_details": {"cached_tokens": 600},
                "completion_tokens_details": {"reasoning_tokens": 20},
            },
        }
        ChatCompletion.model_validate(body)
        return {"body": body}

    def history(self, request: Request) -> list[Item]:
        from openai.types.chat.completion_create_params import CompletionCreateParams

        conforms(CompletionCreateParams, request.body)
        items = []
        for message in request.body["messages"]:
            kind = "result" if message["role"] == "tool" else message["role"]
            for part in blocks(message["content"]):
                if "image_url" in part:
                    items.append(Item("image", part["image_url"]["url"]))
                else:
                    items.append(Item(kind, part["text"], message.get("tool_call_id")))
            for call in message.get("tool_calls", []):
                items.append(Item("call", json.loads(call["function"]["arguments"]), call["id"]))
        return items

    def tools(self, request: Request) -> Json:
        return {
            tool["function"]["name"]: tool["function"]["parameters"] for tool in request.body.get("tools", [])
        }


class OpenRouter(Chat):
    provider, name, variable = "openrouter", "anthropic/claude-haiku-4.5", "OPENROUTER_API_KEY"

    def thinking(self, thought: str) -> Json:
        detail = {
            "type": "reasoning.text",
            "text": thought,
            "signature": SIGNATURE,
            "format": "anthropic-claude-v1",
            "index": 0,
        }
        return {"reasoning": thought, "reasoning_details": [detail]}

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"status": status, "body": {"error": {"code": status, "message": message}}}


class Responses(Protocol):
    provider, name, variable, path = "openai-responses", "gpt-5.2", "OPENAI_API_KEY", "/v1/responses"

    def answer(self, text: str, calls: Sequence[Call] = (), thought: str = "", cut: bool = False) -> Json:
        from openai.types.responses import Response

        status, output = "incomplete" if cut else "completed", []
        if thought:
            summary = [{"type": "summary_text", "text": thought}]
            output.append(
                {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE}
            )
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": content}
            )
        for call in calls:
            fields = {"call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
            output.append({"type": "function_call", "id": f"fc_{call.id}", **fields})
        body = {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": f"{self.name}-answered",
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 1000,
                "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 0},
                "output_tokens": 50,
                "output_tokens_details": {"reasoning_tokens": 20},
                "total_tokens": 1050,
            },
        }
        Response.model_validate(body)
        return {"body": body}

    def history(self, request: Request) -> list[Item]:
        from openai.types.responses import ResponseInputItemParam
        from openai.types.responses.response_create_params import ResponseCreateParams

        conforms(ResponseCreateParams, {**request.body, "input": []})
        items = []
        for entry in request.body["input"]:
            conforms(ResponseInputItemParam, entry)
            if entry.get("type") == "function_call":
                items.append(Item("call", json.loads(entry["arguments"]), entry["call_id"]))
            elif entry.get("type") == "function_call_output":
                items.append(Item("result", entry["output"], entry["call_id"]))
            elif "role" in entry:
                for part in blocks(entry["content"]):
                    if "image_url" in part:
                        items.append(Item("image", part["image_url"]))
                    else:
                        items.append(Item(entry["role"], part["text"]))
        return items

    def tools(self, request: Request) -> Json:
        return {tool["name"]: tool["parameters"] for tool in request.body.get("tools", [])}


class Anthropic(Protocol):
    provider, name, variable, path = "anthropic", "claude-haiku-4-5", "ANTHROPIC_API_KEY", "/v1/messages"
    key_header = "x-api-key"

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        error = {"type": kinds.get(status, "api_error"), "message": message}
        return {"status": status, "body": {"type": "error", "error": error}}

    def answer(self, text: str, calls: Sequence[Call] = (), thought: str = "", cut: bool = False) -> Json:
        from anthropic.types import Message

        content = [{"type": "thinking", "thinking": thought, "signature": SIGNATURE}] * bool(
            thought
        ) + blocks(text)
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls
        ]
        body = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": f"{self.name}-answered",
            "content": content,
            "stop_reason": "max_tokens" if cut else "tool_use" if calls else "end_turn",
            # Here alone, the input count leaves out what the cache read and wrote.
            "usage": {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 50},
        }
        Message.model_validate(body)
        return {"body": body}

    def history(self, request: Request) -> list[Item]:
        from anthropic.types.message_create_params import MessageCreateParams

        conforms(MessageCreateParams, request.body)
        items = []
        for message in request.body["messages"]:
            assert message["content"], "Anthropic refuses an empty message"
            for block in blocks(message["content"]):
                if block["type"] == "text":
                    assert block["text"].strip(), "Anthropic refuses a blank text block"
                    items.append(Item(message["role"], block["text"]))
                elif block["type"] == "image":
                    items.append(Item("image", "data:{media_type};base64,{data}".format(**block["source"])))
                elif block["type"] == "tool_use":
                    assert re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "Anthropic refuses such an id"
                    items.append(Item("call", block["input"], block["id"]))
                elif block["type"] == "tool_result":
                    items.append(Item("result", blocks(block["content"])[0]["text"], block["tool_use_id"]))
        ids = [item.id for item in items if item.kind == "call"]
        assert len(ids) == len(set(ids)), "Anthropic refuses a repeated id"
        return items

    def tools(self, request: Request) -> Json:
        return {tool["name"]: tool["input_schema"] for tool in request.body.get("tools", [])}


class Gemini(Protocol):
    provider, name, variable = "gemini", "gemini-3.5-flash", "GEMINI_API_KEY"
    path = f"/v1/models/{name}:streamGenerateContent?alt=sse"
    key_header = "x-goog-api-key"

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
        error = {"code": status, "message": message, "status": kinds.get(status, "UNAVAILABLE")}
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code}] if code else []
        return {"status": status, "body": {"error": {**error, "details": details}}}

    def answer(self, text: str, calls: Sequence[Call] = (), thought: str = "", cut: bool = False) -> Json:
        from google.genai.types import GenerateContentResponse

        # Calls need have no id. The signature is on the first call or, with none, on the text.
        parts = [{"text": text}] * bool(text) + [
            {"functionCall": {"name": c.name, "args": c.arguments}} for c in calls
        ]
        if thought and parts:
            parts[-len(calls)]["thoughtSignature"] = SIGNATURE
        content = {"role": "model", "parts": [{"text": thought, "thought": True}] * bool(thought) + parts}
        body = {
            "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut else "STOP", "index": 0}],
            "modelVersion": f"{self.name}-answered",
            # Here alone, the output count leaves out the reasoning.
            "usageMetadata": {
                "promptTokenCount": 1000,
                "cachedContentTokenCount": 600,
                **(
                    {"candidatesTokenCount": 30, "thoughtsTokenCount": 20}
                    if parts
                    else {"thoughtsTokenCount": 50}
                ),
                "totalTokenCount": 1050,
            },
        }
        GenerateContentResponse.model_validate(body)
        return {"body": body}

    def history(self, request: Request) -> list[Item]:
        from google.genai.types import Content, GenerationConfig, Tool

        GenerationConfig.model_validate(request.body.get("generationConfig", {}))
        for tool in request.body.get("tools", []):
            Tool.model_validate(tool)
        items = []
        for content in map(Content.model_validate, request.body["contents"]):
            assert content.parts, "Gemini refuses an empty message"
            for part in content.parts:
                if call := part.function_call:
                    items.append(Item("call", call.args, call.name))
                elif image := part.inline_data:
                    data = base64.b64encode(image.data).decode()
                    items.append(Item("image", f"data:{image.mime_type};base64,{data}"))
                elif result := part.function_response:
                    *_, text = result.response.values()
                    items.append(Item("result", text, result.name))
                else:
                    items.append(Item("assistant" if content.role == "model" else "user", part.text))
        return items

    def tools(self, request: Request) -> Json:
        declared = [each for tool in request.body.get("tools", []) for each in tool["functionDeclarations"]]
        return {each["name"]: each["parametersJsonSchema"] for each in declared}


CHAT, RESPONSES, ANTHROPIC, GEMINI, OPENROUTER = PROTOCOLS = (
    Chat(),
    Responses(),
    Anthropic(),
    Gemini(),
    OpenRouter(),
)
