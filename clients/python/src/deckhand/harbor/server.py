"""`deckhand serve sandbox` as a child process.

It removes the sandbox and its socket when its standard input closes, so also when this process is killed.
For that reason the socket has no folder of its own, and the log has no name.
"""

from __future__ import annotations

import asyncio
import json
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import deckhand_programs
from deckhand.local import socket_folder
from deckhand.sandbox.tools import SandboxError

# A sandbox's files are removed before its server exits, and there may be millions.
STOP_SECONDS = 120

# A call fails just before the server of a sandbox that has died says why.
LAST_WORDS_SECONDS = 2


class CgroupError(SandboxError):
    """This user cannot limit a sandbox's processors or memory on this machine."""


@dataclass(frozen=True)
class Limits:
    cpus: float | None
    memory_mb: int | None

    def flags(self) -> list[str]:
        cpu = [f"--cpu={self.cpus}"] if self.cpus else []
        memory = [f"--memory={self.memory_mb}Mi"] if self.memory_mb else []
        return cpu + memory


class Server:
    def __init__(self, process: asyncio.subprocess.Process, socket: Path, log: IO[bytes]) -> None:
        self._process = process
        self._socket = socket
        self._log = log
        self.address = f"unix:{socket}"
        """Of the executor inside."""
        self.warnings: list[str] = []
        """What will not work in the sandbox."""
        self.entrypoint: list[str] = []
        """The image's, which nothing has run yet."""

    @classmethod
    async def start(cls, image: str, network: str, limits: Limits) -> Server:
        """Returns once the executor inside answers."""
        socket = Path(socket_folder(), f"deckhand-{uuid.uuid4().hex}.sock")
        flags = [f"--listen=unix:{socket}", f"--image={image}", f"--network={network}", *limits.flags()]
        log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        process = await asyncio.create_subprocess_exec(
            *(deckhand_programs.command(), "serve", "sandbox", "--until-stdin-closes", *flags),
            env=deckhand_programs.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # Ctrl-C is for Harbor, which collects a trial's logs before it stops the environment.
            start_new_session=True,
        )
        server = cls(process, socket, log)
        try:
            await server._wait_until_ready()
        except BaseException:
            await asyncio.shield(server.stop())
            raise
        return server

    async def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        if not await self._exits_within(STOP_SECONDS):
            self._process.kill()
            await self._process.wait()
        self._socket.unlink(missing_ok=True)
        self._log.close()

    async def last_words(self) -> str | None:
        """Why the sandbox has ended, if it has."""
        if self._log.closed:
            return "the sandbox was stopped"
        return self._complaint() if await self._exits_within(LAST_WORDS_SECONDS) else None

    async def _wait_until_ready(self) -> None:
        assert self._process.stdout
        if not (line := await self._process.stdout.readline()):
            await self._process.wait()
            complaint = self._complaint()
            kind = (
                CgroupError if "needs a cgroup" in complaint or "in its cgroup" in complaint else SandboxError
            )
            raise kind(f"the sandbox did not start: {complaint}")
        ready = json.loads(line)
        self.warnings = ready["warnings"]
        self.entrypoint = ready["entrypoint"]

    async def _exits_within(self, seconds: float) -> bool:
        try:
            await asyncio.wait_for(self._process.wait(), seconds)
        except asyncio.TimeoutError:
            return False
        return True

    def _complaint(self) -> str:
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().removeprefix("error: ")
        return said[-1000:] or f"the sandbox's server exited with code {self._process.returncode}"
