"""A task's environment in Deckhand's sandbox: `harbor run -e deckhand.harbor:Sandbox`.

1. What the task asks for and a sandbox cannot do is refused when the environment is made.
2. `start` takes the task's image, or has it built (`builds`), and starts the sandbox's `server`.
3. Commands and copies are calls to the executor in there (`sessions`). Deckhand's agent calls it directly.
"""

from __future__ import annotations

import asyncio
import inspect
import posixpath
import shlex
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.models.trial.config import ResourceMode

from deckhand.harbor import builds
from deckhand.harbor.server import CgroupError, Limits, Server
from deckhand.harbor.sessions import Sessions
from deckhand.sandbox.tools import SandboxError

NETWORKS = ("private", "host", "none")

# What Harbor passes to any environment. The rest are a user's options.
HARBORS_ARGUMENTS = {*inspect.signature(BaseEnvironment.__init__).parameters, "suppress_override_warnings"}


class Sandbox(BaseEnvironment):
    def __init__(
        self, *args: Any, builder: str | None = None, network: str = "private", **kwargs: Any
    ) -> None:
        if unknown := sorted(kwargs.keys() - HARBORS_ARGUMENTS):
            raise ValueError(f"{self.type()} has no option {unknown[0]}; its options are builder and network")
        if builder is not None and builder not in builds.BUILDERS:
            raise ValueError(f"builder is one of {', '.join(builds.BUILDERS)}, not {builder!r}")
        if network not in NETWORKS:
            raise ValueError(f"network is one of {', '.join(NETWORKS)}, not {network!r}")
        self._builder = builder
        self._network = network
        self._sessions: Sessions | None = None
        super().__init__(*args, **kwargs)

    @staticmethod
    def type() -> str:
        return "deckhand-sandbox"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        """Harbor itself refuses a task that needs another, such as GPUs, Windows or an allow-list."""
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        if (compose := self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"{self.type()} cannot run Docker Compose ({compose}); use -e docker for this task"
            )
        if self._host_mounts:
            targets = ", ".join(mount["target"] for mount in self._host_mounts)
            raise ValueError(f"{self.type()} takes no mounts ({targets}); put the files in the task's image")
        dockerfile = self.environment_dir / definition.DOCKERFILE_NAME
        if not (self.task_env_config.docker_image or dockerfile.exists()):
            raise FileNotFoundError(f"the task has no image; set its docker_image, or write {dockerfile}")

    @property
    def sessions(self) -> Sessions:
        if self._sessions is None:
            raise SandboxError("the sandbox is not running")
        return self._sessions

    def variables(self, env: dict[str, str] | None = None) -> dict[str, str]:
        """What a command would now have, over the image's own variables."""
        return self._merge_env(env) or {}

    async def start(self, force_build: bool) -> None:
        server = await self._start_server(await self._image(force_build))
        self._sessions = Sessions(server)
        try:
            for warning in server.warnings:
                self.logger.warning("%s", warning)
            await self._make_folders()
            await self._upload_environment_dir_after_start()
            if server.entrypoint:
                await self._start_entrypoint(server.entrypoint)
        except BaseException:
            await self.stop(delete=True)
            raise

    async def stop(self, delete: bool) -> None:
        """A sandbox's files end with its processes, whatever `delete` is."""
        if (sessions := self._sessions) is not None:
            self._sessions = None
            await asyncio.shield(sessions.close())

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        result = await self.sessions.run(
            command,
            user=self._resolve_user(user),
            folder=cwd or self.task_env_config.workdir,
            variables=self.variables(env),
            timeout=timeout_sec,
        )
        if report := self._output_callback():
            if result.stdout:
                await report(result.stdout, "stdout")
            if result.stderr:
                await report(result.stderr, "stderr")
        return result

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        folder, name = posixpath.split(target_path)
        await self.sessions.upload(source_path, folder, name or None)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.sessions.upload(f"{source_dir}/.", target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            await self.sessions.download(source_path, folder)
            copy = Path(folder, posixpath.basename(source_path))
            if not copy.is_file():
                raise SandboxError(f"cannot download {source_path}: it is not a file")
            copy.replace(target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        try:
            await self.sessions.download(f"{source_dir}/.", target_dir)
        except tarfile.FilterError as error:
            # The rest has arrived, and may be the reward.
            self.logger.warning("the copy of %s lacks a link that leads out of it: %s", source_dir, error)

    async def _image(self, force_build: bool) -> str:
        prebuilt = self.task_env_config.docker_image
        if prebuilt and definition.should_use_prebuilt_docker_image(
            self.environment_dir, docker_image=prebuilt, force_build=force_build
        ):
            return prebuilt
        return str(await builds.archive(self.environment_dir, self._builder, force=force_build))

    async def _start_server(self, image: str) -> Server:
        """A limit whose policy is `auto` is dropped if this user cannot set it."""
        network = "none" if self._network_disabled else self._network
        try:
            return await Server.start(image, network, self._limits(auto_mode=ResourceMode.LIMIT))
        except CgroupError as error:
            required = self._limits(auto_mode=ResourceMode.IGNORE)
            if required == self._limits(auto_mode=ResourceMode.LIMIT):
                raise
            self.logger.warning("the task runs without the limits whose policy is auto: %s", error)
            return await Server.start(image, network, required)

    def _limits(self, auto_mode: ResourceMode) -> Limits:
        return Limits(
            cpus=self._resource_limit_value("cpu", auto_mode=auto_mode),
            memory_mb=self._resource_limit_value("memory", auto_mode=auto_mode),
        )

    async def _make_folders(self) -> None:
        """Harbor's folders for logs, which every user writes to, and the task's workdir."""
        steps = []
        if workdir := self.task_env_config.workdir:
            steps.append(shlex.join(["mkdir", "-p", "--", workdir]))
        if logs := self._mount_targets(writable_only=True):
            steps.append(self._ensure_dirs_command(logs))
        made = await self.sessions.run(" && ".join(steps), user="root")
        if made.return_code:
            raise SandboxError(f"cannot make the task's folders: {(made.stderr or '').strip()}")

    async def _start_entrypoint(self, entrypoint: list[str]) -> None:
        """It is given a command that never ends, as in a container, so the servers that it starts stay up."""
        command = shlex.join([*entrypoint, "sh", "-c", "sleep infinity"])
        await self.sessions.run(f"{command} &> /dev/null &", user=None, variables=self._startup_env())
