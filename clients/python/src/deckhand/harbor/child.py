"""A child process that ends when its standard input closes, and so also when Harbor is killed.

asyncio's own subprocesses will not do: one that is cancelled while it starts is killed before it can clean
up, and its standard input stays open.
"""

from __future__ import annotations

import asyncio
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

FIRST_POLL_SECONDS = 0.002
LONGEST_POLL_SECONDS = 0.1

# A sandbox's files are removed before its server exits, and there may be millions.
STOP_SECONDS = 120

KEPT_LOG_BYTES = 3000


class Child:
    def __init__(
        self,
        command: Sequence[str],
        *,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
        announces: bool = False,
    ) -> None:
        """If it `announces`, its output is for `announcement`. Otherwise that joins its errors in the log."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if announces else self._log,
            stderr=self._log,
            # Ctrl-C is for Harbor, which collects a trial's logs before it stops the environment.
            start_new_session=True,
        )

    async def announcement(self) -> bytes:
        """The line that it prints once it is ready. Empty if it exits instead."""
        output = self._process.stdout
        assert output
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(output, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(output)
        return output.readline()

    async def wait(self, seconds: float = math.inf) -> int | None:
        """Its exit code, or None if it still runs after so long."""
        deadline = time.monotonic() + seconds
        pause = FIRST_POLL_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)
        return self._process.returncode

    def log(self) -> str:
        """The end of what it has printed. Empty after `stop`."""
        if self._log.closed:
            return ""
        descriptor = self._log.fileno()
        start = max(os.fstat(descriptor).st_size - KEPT_LOG_BYTES, 0)
        return os.pread(descriptor, KEPT_LOG_BYTES, start).decode(errors="replace").strip()

    async def stop(self) -> None:
        """If this is cancelled, the child still ends."""
        assert self._process.stdin
        self._process.stdin.close()
        self._log.close()
        if await self.wait(STOP_SECONDS) is None:
            self._process.kill()
            await self.wait()
        if self._process.stdout:
            self._process.stdout.close()
