"""A service whose log nobody reads goes on serving, and exits when it is told to."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import pytest
from harness import Process, Scratch, until

from .api import Api

# At the level `trace` each call logs dozens of lines, so these overflow the pipe and the service's queue.
CALLS = 300
METHODS = {"agent": "ListRuns", "executor": "GetCapacity"}


@dataclass(frozen=True)
class Clogged:
    process: Process
    # The read end of the service's standard error.
    log: int


@pytest.fixture(params=METHODS)
def clogged(request: pytest.FixtureRequest, scratch: Scratch) -> Iterator[Clogged]:
    """A service that has answered many calls since its log filled up."""
    method = METHODS[request.param]
    log, stderr = os.pipe()
    fcntl.fcntl(stderr, fcntl.F_SETPIPE_SZ, 4096)
    socket = scratch.root / "service.sock"
    flags = ["--local"] if request.param == "agent" else []
    command = ["serve", request.param, "--listen", f"unix:{socket}", *flags]
    process = scratch.start(*command, env={"DECKHAND_LOG": "trace"}, stderr=stderr)
    os.close(stderr)
    until(socket.exists, "the service to listen")
    api = Api(f"unix:{socket}", None)
    with api.channel:
        until(lambda: api.status_of(method) == "OK", "the first answer")
        for _ in range(CALLS):
            api(method)
    yield Clogged(process, log)
    os.close(log)


def test_a_service_with_a_full_log_answers_and_exits(clogged: Clogged):
    clogged.process.signal(signal.SIGTERM)
    assert clogged.process.wait().ok().stdout == ""


def test_a_reader_who_returns_is_told_that_lines_were_dropped(clogged: Clogged):
    os.set_blocking(clogged.log, False)
    text = bytearray()

    def is_told() -> bool:
        with contextlib.suppress(BlockingIOError):
            text.extend(os.read(clogged.log, 1 << 16))
        return b"log lines were dropped" in text

    until(is_told, "the warning")


def test_the_last_lines_before_an_exit_are_written(scratch: Scratch):
    executor = scratch.serve("executor", "--drain-timeout", "0s")
    api = Api(executor.address, None)
    with api.channel:
        api("OpenSession")
    executor.signal(signal.SIGTERM)
    assert "session closed" in executor.wait().ok().stderr
