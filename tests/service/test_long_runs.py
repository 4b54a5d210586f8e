"""An approval and a watch cost what is new, however long the run has grown."""

import contextlib
import random
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from deckhand.v1 import agent_pb2
from harness import Process, Scratch
from scripted_model import DONE

from .api import Api, kinds
from .scripts import typing

MIB = 1 << 20


@pytest.fixture
def service(scratch: Scratch) -> Process:
    """On SQLite, since the kernel counts what a process reads from files."""
    return scratch.serve("agent", "--local")


@pytest.fixture
def api(service: Process) -> Iterator[Api]:
    api = Api(service.address, None)
    with api.channel:
        yield api


@contextlib.contextmanager
def reading_at_most(limit: int, process: Process) -> Iterator[None]:
    def bytes_read() -> int:
        return int(re.search(r"rchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])

    before = bytes_read()
    yield
    assert bytes_read() - before <= limit


def test_an_approval_and_a_watch_from_a_cursor_do_not_read_the_run_s_history(
    scratch: Scratch, service: Process, api: Api
):
    # Together these are several times SQLite's cache, so reading them again would show.
    thoughts = [random.Random(seed).randbytes(MIB // 2).hex() for seed in range(6)]
    history = [{"text": typing("true"), "message": {"reasoning_content": text}} for text in thoughts]
    model = scratch.model(*history, typing("rm -rf absent"))
    run = api.start(base_url=model.url, context_window=100_000_000)
    waiting = api.expect(run, "awaiting_confirm")
    # The index reads each entry once, in the background unless a search has it catch up.
    assert api("ListRuns", filter={"search": "absent"}).runs

    for _ in range(3):
        with reading_at_most(MIB, service):
            api("ResumeRun", run_id=run, decision=agent_pb2.DECISION_APPROVE)
            assert kinds(api.events(run, waiting.cursor))[-1] == "awaiting_confirm"
        assert api.get(run).steps_used == waiting.steps_used + 1
        waiting = api.get(run)


def test_a_watch_from_any_cursor_gives_the_same_events_and_step_numbers(scratch: Scratch, api: Api):
    model = scratch.model(typing("true"), "prose", typing("true"), DONE)
    run = api.start(base_url=model.url, setup="true", check="true", max_steps=2)
    api.expect(run, "incomplete")
    api("ResumeRun", run_id=run, settings={"max_steps": 9})
    last = api.expect(run)
    events = api.events(run)
    assert last.steps_used == 5
    for cursor in range(last.cursor + 1):
        assert api.events(run, cursor) == [event for event in events if event.cursor > cursor]
