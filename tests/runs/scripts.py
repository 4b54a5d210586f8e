"""Turns for the scripted model."""

import json
import threading
from collections.abc import Callable
from itertools import count

from scripted_model import Json, Request, Turn, reply


def typing(*lines: str) -> str:
    """A reply that enters each line. The duration is long: only the prompt's return ends the wait."""
    return reply(*((f"{line}\n", 30) for line in lines))


NOOP = typing("true")

# Runs until the test makes the file `go`, having made the file `started`.
BLOCK = "touch started; until [ -e go ]; do sleep 0.02; done"

# The built-in policy asks about this. Typed, it removes only a folder of the test's own.
RISKY = "rm -rf victim"


def in_order(*turns: Turn) -> Turn:
    """Answers by the order of the calls, whatever history they hold. The last turn repeats."""
    waiting, lock = list(turns), threading.Lock()

    def answer(request: Request) -> str | Json:
        with lock:
            turn = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return turn(request) if callable(turn) else turn

    return answer


def held(release: threading.Event, turn: str | Json) -> Turn:
    """Answers once `release` is set."""

    def answer(_: Request) -> str | Json:
        release.wait(60)
        return turn

    return answer


def xml(*lines: str, done: bool = False) -> str:
    keys = "".join(f'<keystrokes duration="30">{line}\n</keystrokes>\n' for line in lines)
    claim = "<task_complete>true</task_complete>" if done else ""
    words = "<analysis>Seen.</analysis><plan>Go on.</plan>"
    return f"<response>{words}<commands>{keys}</commands>{claim}</response>"


def call(name: str, arguments: Json | str, call_id: str) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def calling(*calls: Json, text: str = "") -> Json:
    return {"text": text, "message": {"tool_calls": list(calls)}, "finish_reason": "tool_calls"}


def tools(*lines: str, done: bool = False) -> Turn:
    """A reply in the tools dialect, whose call ids are unique in the run."""

    def answer(request: Request) -> Json:
        named = [("bash_command", {"keystrokes": f"{line}\n", "duration": 30}) for line in lines]
        named += [("mark_task_complete", {})] * done
        return calling(*(call(*pair, f"id-{request.at}-{n}") for n, pair in enumerate(named)))

    return answer


def completion(text: str, usage: Json | None = None, choice: Json | None = None, **fields: object) -> Json:
    """A turn that gives the whole Chat Completions answer."""
    message = {"role": "assistant", "content": text}
    choices = [{"index": 0, "message": message, "finish_reason": "stop", **(choice or {})}]
    body = {"id": "c", "object": "chat.completion", "created": 1, "model": "scripted", "choices": choices}
    return {"body": {**body, **({"usage": usage} if usage else {}), **fields}}


def costing(text: str, prompt: int, output: int) -> Json:
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return completion(text, usage)


def with_ids(text: str, prompt: list[int], output: list[int]) -> Json:
    """An answer as vLLM gives it."""
    logprobs = [{"token": "t", "logprob": -(n % 16) / 8, "bytes": None, "top_logprobs": []} for n in output]
    usage = {"prompt_tokens": len(prompt), "completion_tokens": len(output)}
    choice = {"token_ids": output, "logprobs": {"content": logprobs}}
    return completion(text, usage, choice, prompt_token_ids=prompt)


def in_dialect(dialect: str, *lines: str, done: bool = False) -> Turn:
    if dialect == "json":
        return reply(*((f"{line}\n", 30) for line in lines), done=done)
    return {"xml": xml, "tools": tools}[dialect](*lines, done=done)


def tokens(request: Request) -> int:
    """A request's size by a tokeniser that, like real ones on terminal output, takes three bytes a token."""
    return len(json.dumps([request.body["messages"], request.body.get("tools")])) // 3


def is_summary_request(request: Request) -> bool:
    return "<steps>" in request.shown


def long_run(steps: int, dialect: str = "json") -> Callable[[Request], Json]:
    """Appends each step's number to the file `f`, among output of uneven length, and writes the summaries."""
    replies, summaries = count(), count()

    def answer(request: Request) -> Json:
        if is_summary_request(request):
            return costing(f"Summary {next(summaries)}.", tokens(request), 5)
        n = next(replies)
        lines = [f"echo {n} >> f", f"seq {n * 37 % 100}"] if n < steps else []
        turn = in_dialect(dialect, *lines, done=not lines)
        if not callable(turn):
            return costing(turn, tokens(request), 50)
        message = {"role": "assistant", "content": None, **turn(request)["message"]}
        usage = {"prompt_tokens": tokens(request), "completion_tokens": 50}
        return completion("", usage, {"message": message, "finish_reason": "tool_calls"})

    return answer
