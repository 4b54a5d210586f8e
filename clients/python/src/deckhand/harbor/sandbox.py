"""The executor and tmux inside a task's environment, where only one-shot commands and uploads reach."""

from __future__ import annotations

import asyncio
import base64
import functools
import io
import re
import shlex
import tarfile
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

import deckhand_programs

# Tried in turn: a folder may be read-only, or forbid programs. /tmp is last because models clear it.
HOMES = ("/installed-agent", "/var/tmp", "/tmp")

# Providers limit a command's length. A longer request goes by file.
MAX_INLINE_BYTES = 16_000

# Providers may mix errors and a login shell's greeting into the output, and trim its end.
MARK = "deckhand-answer:"
ANSWER = re.compile(rf"{MARK}(\d+) ?([\w+/=]*) ?([\w+/=]*)")


class SandboxError(RuntimeError):
    """A command in the task's environment did not do its work."""


@dataclass(frozen=True)
class Answer:
    code: int
    """The gRPC status code."""
    body: bytes
    """The response, or else the error's message."""
    details: bytes


@dataclass(frozen=True)
class Sandbox:
    environment: BaseEnvironment
    folder: str

    @classmethod
    async def install(cls, environment: BaseEnvironment) -> Sandbox:
        tools, name = deckhand_programs.tools(), f"deckhand-{uuid.uuid4().hex[:8]}"
        archive = f"/tmp/{name}.tar.gz"
        await _upload(environment, await asyncio.to_thread(_packed, tools), archive)
        # Whoever the agent's user is, it must be able to remove the requests that were uploaded for it.
        result = await environment.exec(
            f"for home in {' '.join(HOMES)}; do to=$home/{name}; "
            f"(umask 022 && mkdir -p $to/requests) && chmod 777 $to/requests && "
            f"tar -xzpof {archive} -C $to && "
            f"$to/deckhand-executor --version && $to/deckhand-tmux -V && echo {MARK}$to && break; "
            f"rm -rf $to; done; rm -f {archive}",
            user="root",
        )
        if not (installed := re.search(rf"{MARK}(\S+)", result.stdout or "")):
            raise SandboxError(
                "cannot install Deckhand's tools, which need bash, tar, gzip and the processor that "
                f"{tools} was built for: {_complaint(result)}"
            )
        return cls(environment, installed[1])

    async def call(self, method: str, request: bytes, reattach: bytes | None, timeout: int | None) -> Answer:
        """Makes one unary call on the executor, which starts if it is not running."""
        argument, cleanup = base64.b64encode(request).decode(), ""
        if len(argument) > MAX_INLINE_BYTES:
            path = f"{self.folder}/requests/{uuid.uuid4().hex}"
            await _upload(self.environment, argument.encode(), path)
            argument, cleanup = f"@{path}", f"; rm -f {path}"
        words = [f"{self.folder}/deckhand-executor", "call", method, argument]
        if reattach is not None:
            words += ["--reattach", base64.b64encode(reattach).decode()]
        command = f'echo "{MARK}$({shlex.join(words)})"{cleanup}'
        result = await self.environment.exec(command, timeout_sec=timeout)
        if not (answer := ANSWER.search(result.stdout or "")):
            raise SandboxError(f"the executor did not answer: {_complaint(result)}")
        return Answer(int(answer[1]), base64.b64decode(answer[2]), base64.b64decode(answer[3]))

    async def variables(self) -> dict[str, str]:
        """What a command in the environment starts with."""
        result = await self.environment.exec(f'echo "{MARK}0 $(env -0 | base64 | tr -d "\\n")"')
        answer = ANSWER.search(result.stdout or "")
        pairs = base64.b64decode(answer[2] if answer else "").decode(errors="replace").split("\0")
        return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


@functools.cache
def _packed(tools: str) -> bytes:
    def for_everyone(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode = 0o755
        return entry

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for path in sorted(Path(tools).iterdir()):
            archive.add(path, path.name, filter=for_everyone)
    return packed.getvalue()


async def _upload(environment: BaseEnvironment, data: bytes, target: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, Path(target).name)
        source.write_bytes(data)
        source.chmod(0o644)
        await environment.upload_file(source, target)


def _complaint(result: ExecResult) -> str:
    return (result.stderr or result.stdout or "").strip()[-1000:] or f"exit code {result.return_code}"
