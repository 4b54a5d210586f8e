"""Stands in for another provider's Harbor environment: `harbor run -e bubblewrap:Bubblewrap`.

Unlike deckhand.harbor:Sandbox it has no executor, so it tests the upload of the tools and each transport.

It has this machine's /usr and /etc, read-only and with tmux hidden, and its own files, processes and
loopback. Like a container it lives between commands, which enter it with nsenter; that needs root. The task's
environment/ folder is put in /app, and each command is logged in the trial's commands.jsonl.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import json
import os
import pwd
import shlex
import signal
import socket
import subprocess
import tarfile
import time
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.ssh import SSHAccess, StreamHandle
from harbor.models.asp import ASPConfig

WORKDIR = "/app"
PATH = "/usr/sbin:/usr/bin"


class Bubblewrap(BaseEnvironment):
    def __init__(self, *args: Any, has_tmux: bool = False, read_only: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._has_tmux, self._read_only = has_tmux, read_only
        self._bwrap: subprocess.Popen[bytes] | None = None

    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True, mounted=True)

    def _validate_definition(self) -> None:
        """No image is built, so any folder will do."""

    async def start(self, force_build: bool) -> None:
        words = ["bwrap", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent"]
        words += [
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--ro-bind",
            "/usr",
            "/usr",
            "--ro-bind",
            "/etc",
            "/etc",
        ]
        for name in ("bin", "sbin", "lib", "lib64"):
            words += ["--symlink", f"usr/{name}", f"/{name}"]
        words += ["--dir", "/var", "--dir", "/root", "--dir", "/logs"]
        for folder in ("/tmp", "/var/tmp", WORKDIR, *self._mount_targets()):
            words += ["--perms", "1777", "--dir", folder]
        for mount in self._host_mounts:
            words += ["--bind", mount["source"], mount["target"]]
        if not self._has_tmux:
            words += ["--ro-bind", "/dev/null", "/usr/bin/tmux"]
        for folder in self._read_only.split():
            words += ["--tmpfs", folder, "--remount-ro", folder]
        words += ["--json-status-fd", "2", "sh", "-c", "echo ready; exec cat"]
        pipe = subprocess.PIPE
        self._bwrap = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, env={"PATH": PATH})
        if self._bwrap.stdout.readline() != b"ready\n":
            raise RuntimeError(self._bwrap.stderr.read().decode())
        self._init = json.loads(self._bwrap.stderr.readline())["child-pid"]
        await self.upload_dir(self.environment_dir, WORKDIR)

    async def stop(self, delete: bool) -> None:
        if self._bwrap is not None:
            os.kill(self._init, signal.SIGKILL)
            await asyncio.to_thread(self._bwrap.communicate)
            self._bwrap = None

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        with (self.trial_paths.trial_dir / "commands.jsonl").open("a") as log:
            print(json.dumps({"at": time.time(), "command": command}), file=log)
        entering = self._enter(command, cwd, self._merge_env(env), self._resolve_user(user))
        try:
            code, stdout, stderr = await asyncio.wait_for(entering, timeout_sec)
        except TimeoutError:
            raise RuntimeError(f"the command took over {timeout_sec} s") from None
        return ExecResult(
            stdout=stdout.decode(errors="replace"), stderr=stderr.decode(errors="replace"), return_code=code
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._transfer(f"cat > {shlex.quote(target_path)}", Path(source_path).read_bytes())

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        packed, target = io.BytesIO(), shlex.quote(target_dir)
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in Path(source_dir).iterdir():
                archive.add(path, path.name)
        await self._transfer(f"mkdir -p {target} && tar -xo -C {target}", packed.getvalue())

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).write_bytes(await self._transfer(f"cat {shlex.quote(source_path)}"))

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        packed = await self._transfer(f"tar -c -C {shlex.quote(source_dir)} .")
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(target_dir, filter="data")

    async def _transfer(self, command: str, data: bytes = b"") -> bytes:
        code, stdout, stderr = await self._enter(command, None, None, None, data)
        if code:
            raise RuntimeError(f"{command}: {stderr.decode()}")
        return stdout

    def _entering(self, account: pwd.struct_passwd) -> list[str]:
        return [
            *("nsenter", f"--target={self._init}", "--mount", "--pid", "--net", "--ipc", "--root"),
            *("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"),
            # Docker withholds these too.
            "--bounding-set=-sys_admin,-sys_ptrace,-net_admin,-sys_module",
        ]

    async def _enter(
        self,
        command: str,
        cwd: str | None,
        env: dict[str, str] | None,
        user: str | int | None,
        data: bytes = b"",
    ) -> tuple[int, bytes, bytes]:
        account = _account(user)
        process = await asyncio.create_subprocess_exec(
            *self._entering(account),
            *("env", f"--chdir={cwd or WORKDIR}", "bash", "-c", command),
            env={"PATH": PATH, "HOME": account.pw_dir, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            stdout, stderr = await process.communicate(data)
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        return await process.wait(), stdout, stderr


def _account(user: str | int | None) -> pwd.struct_passwd:
    return pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user or 0)


class Piped(Bubblewrap):
    """Offers a pipe, as an environment of a user's own can."""

    async def pipe_command(self) -> list[str]:
        return [*self._entering(_account(self.default_user)), "env", "--ignore-environment", f"PATH={PATH}"]


class Misdirected(Bubblewrap):
    """Offers a pipe that leads to another machine: this one."""

    async def pipe_command(self) -> list[str]:
        return ["env"]


class OverSsh(Bubblewrap):
    """Offers SSH as root, as Harbor's hosted environments do. `keys` has the key pair `id`."""

    def __init__(self, *args: Any, keys: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._keys = Path(keys)

    async def start(self, force_build: bool) -> None:
        await super().start(force_build)
        await self.upload_dir(self._keys, "/run/sshd")
        options = {"HostKey": "/run/sshd/id", "AuthorizedKeysFile": "/run/sshd/id.pub", "StrictModes": "no"}
        sshd = [
            "/usr/sbin/sshd",
            "-i",
            "-f",
            "/dev/null",
            *(f"-o{name}={it}" for name, it in options.items()),
        ]
        command = [*self._entering(_account(0)), *sshd]

        async def accept(listener: socket.socket) -> None:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                with connection:
                    await asyncio.create_subprocess_exec(
                        *command, stdin=connection, stdout=connection, env={"PATH": PATH}
                    )

        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._accepting = asyncio.create_task(accept(self._listener))

    async def stop(self, delete: bool) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        await super().stop(delete)

    @property
    def stream_handle(self) -> StreamHandle:
        connection = {
            "host": "127.0.0.1",
            "port": self._listener.getsockname()[1],
            "user": "root",
            "identity": {"file": str(self._keys / "id")},
        }
        return StreamHandle(provider=self.type(), reference=connection)

    @classmethod
    def connect_ssh(cls, handle: StreamHandle) -> SSHAccess:
        return SSHAccess(ASPConfig(version="0", transport="ssh", connection=handle.reference))


class Unreliable(Bubblewrap):
    """Greets on every command, and loses the answer to every third call on the executor once it is made."""

    calls = 0

    async def exec(self, command: str, *args: Any, **kwargs: Any) -> ExecResult:
        result = await super().exec(command, *args, **kwargs)
        if "deckhand-executor call" not in command:
            return result
        self.calls += 1
        if self.calls % 3 == 0:
            raise ConnectionError("the provider's API hung up")
        return ExecResult(stdout=f"Welcome!\n{result.stdout}".strip(), return_code=result.return_code)
