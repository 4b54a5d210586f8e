"""Runs Terminus-2 agents in one process, on this machine: `terminus.py BASE_URL RUNS`.

This is its best case: no container to `exec` into, and no recording. Each agent has a tmux server of its own,
as it would in a container, with its socket under TMPDIR.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from harbor.agents.terminus_2 import Terminus2
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import EnvironmentPaths, TrialPaths


class Host(BaseEnvironment):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "host", folder.name, TrialPaths(trial_dir=folder), EnvironmentConfig())
        self.folder = folder

    @staticmethod
    def type() -> str:
        return "host"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities()

    async def exec(self, command: str, *_: Any, **__: Any) -> ExecResult:
        # Terminus-2 logs its pane to a folder that exists only in a container.
        script = command.replace(str(EnvironmentPaths.agent_dir), str(self.folder))
        env, pipe = {**os.environ, "TMUX_TMPDIR": str(self.folder)}, asyncio.subprocess.PIPE
        shell = await asyncio.create_subprocess_exec("bash", "-c", script, env=env, stdout=pipe, stderr=pipe)
        stdout, stderr = await shell.communicate()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=await shell.wait())

    def _validate_definition(self) -> None:
        """The host needs no definition."""

    async def _unused(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("the benchmark's host only runs commands")

    start = stop = upload_file = upload_dir = download_file = download_dir = _unused


async def run(base_url: str, number: int) -> None:
    host = Host(Path(tempfile.mkdtemp()))
    agent = Terminus2(
        logs_dir=host.folder,
        model_name="openai/scripted",
        api_base=base_url,
        llm_kwargs={"api_key": "none"},
        record_terminal_session=False,
    )
    await agent.setup(host)
    await agent.run(f"Do task #{number}.", host, AgentContext())


async def main(base_url: str, runs: str) -> None:
    await asyncio.gather(*(run(base_url, number) for number in range(int(runs))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
