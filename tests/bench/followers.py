"""Makes the calls of the console's run page over gRPC-Web, once for each token, and draws nothing.

Arguments: the console's address, a run's id, and the tokens. It prints `open` once all follow the run, and
succeeds once each has been sent all its events and some of its terminal.
"""

import asyncio
import os
import random
import re
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import aiohttp
from deckhand.v1 import agent_pb2 as pb

# As in console/src: step/step-detail.tsx, inbox/inbox.ts and app.tsx.
STEP_SECONDS = 1
INBOX_SECONDS = 5
INBOX_PAGE_SIZE = 100
CALLER_SECONDS = 15

LOWEST_PRIORITY = 19

FRAME_HEAD = struct.Struct(">BI")
TRAILERS_FLAG = 0x80


class Console:
    def __init__(self, http: aiohttp.ClientSession, run_id: str, token: str) -> None:
        self.is_open = asyncio.Event()
        self._http = http
        self._run_id = run_id
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/grpc-web+proto"}
        self._cursor = 0
        self._step_cursor = 1
        self._shown_cursor = 0

    async def stay_open(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            polls = [
                tasks.create_task(_every(STEP_SECONDS, self._load_step)),
                tasks.create_task(_every(INBOX_SECONDS, self._load_inbox)),
                tasks.create_task(_every(CALLER_SECONDS, self._load_caller)),
            ]
            await self._follow()
            for poll in polls:
                poll.cancel()

    async def _follow(self) -> None:
        run = pb.Run()
        steps = 0
        has_terminal = False
        async with aclosing(self._stream("FollowRun", pb.FollowRunRequest(run_id=self._run_id))) as frames:
            async for frame in frames:
                self.is_open.set()
                message = pb.FollowRunResponse.FromString(frame)
                if message.HasField("run"):
                    run = message.run
                has_terminal |= bool(message.terminal.text)
                self._cursor = max(self._cursor, message.cursor)
                for event in message.events:
                    if event.HasField("reply"):
                        steps += 1
                        self._step_cursor = event.cursor
                if run.state == pb.RUN_STATE_STOPPED and self._cursor >= run.cursor and has_terminal:
                    assert steps == run.steps_used, f"was sent {steps} of {run.steps_used} steps"
                    return
        raise AssertionError("the stream ended early")

    async def _load_step(self) -> None:
        if self._cursor > self._shown_cursor:
            self._shown_cursor = self._cursor
            request = pb.ListEventsRequest(
                run_id=self._run_id, after_cursor=self._step_cursor - 1, last_cursor=self._cursor
            )
            await self._call("ListEvents", request)

    async def _load_inbox(self) -> None:
        for outcome in (pb.RUN_OUTCOME_AWAITING_CONFIRM, pb.RUN_OUTCOME_INCOMPLETE):
            await self._call("ListRuns", pb.ListRunsRequest(run_outcome=outcome, page_size=INBOX_PAGE_SIZE))

    async def _load_caller(self) -> None:
        await self._call("GetCaller", pb.GetCallerRequest())

    async def _call(self, method: str, request: Any) -> None:
        frames = [frame async for frame in self._stream(method, request)]
        assert len(frames) == 1, f"{method} gave {len(frames)} messages"

    async def _stream(self, method: str, request: Any) -> AsyncIterator[bytes]:
        sent = request.SerializeToString()
        body = FRAME_HEAD.pack(0, len(sent)) + sent
        path = f"/deckhand.v1.AgentService/{method}"
        async with self._http.post(path, data=body, headers=self._headers) as response:
            assert response.headers.get("grpc-status", "0") == "0", response.headers
            while True:
                flags, length = FRAME_HEAD.unpack(await response.content.readexactly(FRAME_HEAD.size))
                frame = await response.content.readexactly(length)
                if flags & TRAILERS_FLAG:
                    assert re.search(rb"grpc-status: ?0", frame), frame
                    # To the end, so that the connection is used again, as a browser's is.
                    await response.read()
                    return
                yield frame


async def _every(seconds: float, load: Callable[[], Awaitable[None]]) -> None:
    # People open their pages at different times.
    await asyncio.sleep(random.uniform(0, seconds))
    while True:
        await load()
        await asyncio.sleep(seconds)


def _yield_the_cpu() -> None:
    """Real consoles are on other machines."""
    os.nice(LOWEST_PRIORITY)
    # Linux may share the CPU among sessions first, and the benchmark gives this process one of its own.
    session = Path("/proc/self/autogroup")
    if session.exists() and os.getsid(0) == os.getpid():
        session.write_text(str(LOWEST_PRIORITY))


async def main(address: str, run_id: str, *tokens: str) -> None:
    async with (
        aiohttp.ClientSession(
            f"http://{address}", connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
        ) as http,
        asyncio.TaskGroup() as tasks,
    ):
        consoles = [Console(http, run_id, token) for token in tokens]
        for console in consoles:
            tasks.create_task(console.stay_open())
        for console in consoles:
            await console.is_open.wait()
        print("open", flush=True)


if __name__ == "__main__":
    _yield_the_cpu()
    asyncio.run(main(*sys.argv[1:]))
