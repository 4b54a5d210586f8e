"""Reading what a run left: what the model was told, the journal's exports, and refusals."""

import contextlib
import json
import sqlite3
from pathlib import Path

from atif import Trajectory
from harness import Ended, Scratch, until
from scripted_model import Json, Request, ScriptedModel


def database(scratch: Scratch) -> contextlib.closing[sqlite3.Connection]:
    """The journal itself, where each statement commits."""
    return contextlib.closing(sqlite3.connect(scratch.state / "journal.db", isolation_level=None, timeout=30))


def news(request: Request) -> str:
    """All that a request says after the model's last reply."""
    messages = request.body["messages"]
    last = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=-1)
    return "\n".join(str(message["content"]) for message in messages[last + 1 :])


def told(model: ScriptedModel, replies: int) -> str:
    """What the model was last told after that many replies."""
    return news([request for request in model.requests if request.turn == replies][-1])


def turns(model: ScriptedModel) -> list[int]:
    return [request.turn for request in model.requests]


def assert_calls_are_answered(request: Request) -> None:
    """Providers refuse a history unless each tool call is followed at once by its one result."""
    waiting: list[str] = []
    for message in request.body["messages"]:
        if message["role"] == "tool":
            assert waiting and message["tool_call_id"] == waiting.pop(0), request.body["messages"]
            assert message["content"], "some providers refuse an empty result"
        else:
            assert not waiting, request.body["messages"]
            waiting = [call["id"] for call in message.get("tool_calls") or []]
    assert not waiting, request.body["messages"]


def valid(source: str | Path) -> Json:
    """A trajectory that the `atif` package accepts."""
    text = source.read_text() if isinstance(source, Path) else source
    Trajectory.model_validate_json(text)
    return json.loads(text)


def exported(scratch: Scratch, result: Json, *flags: str) -> Json:
    return valid(scratch.deckhand("export", result["run_id"], *flags).ok().stdout)


def agent_steps(trajectory: Json) -> list[Json]:
    return [step for step in trajectory["steps"] if step["source"] == "agent"]


def compactions(trajectory: Json) -> list[Json]:
    return [step for step in trajectory["steps"] if "context_management" in (step.get("extra") or {})]


def observation(step: Json) -> str:
    (result,) = step["observation"]["results"]
    return result["content"]


def listed(scratch: Scratch, *flags: str) -> list[Json]:
    return scratch.deckhand("list", "--json", *flags).ok().json["runs"]


def shown(scratch: Scratch, result: Json) -> Json:
    return scratch.deckhand("show", result["run_id"], "--json").json


def go_on(scratch: Scratch, verb: str, result: Json, *flags: str | int | Path, **options: object) -> Ended:
    """Runs `resume`, `approve`, `deny` or `fork`."""
    return scratch.deckhand(verb, result["run_id"], "--json", *flags, **options)


def await_file(scratch: Scratch, name: str) -> None:
    until((scratch.work / name).exists, f"the file {name}")


def await_pid(scratch: Scratch, name: str) -> int:
    """The process id that a command writes to a file."""
    return int(until(lambda: scratch.read(name), f"a process id in {name}"))


def assert_refused(ended: Ended, *words: str) -> None:
    """Bad input gets exit code 2 and one line that holds each of `words`."""
    lines = ended.stderr.splitlines()
    assert (ended.code, ended.stdout, len(lines)) == (2, "", 1), ended
    assert lines[0].startswith("error: "), ended
    assert all(word.lower() in lines[0].lower() for word in words), f"{words} not in {ended}"
