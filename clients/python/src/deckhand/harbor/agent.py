"""The agent that Harbor drives."""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import shutil
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ResolvedModelConnection, require_api_key_for_default_endpoint
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat

import deckhand
import deckhand_programs
from deckhand.aio.client import AsyncClient, AsyncRun
from deckhand.harbor import model, prompt, report
from deckhand.harbor.bridge import Bridge
from deckhand.harbor.options import Options
from deckhand.harbor.sandbox import Sandbox
from deckhand.local import private_folder
from deckhand.results import Result
from deckhand.settings import Settings

# The environment is the safety net, and no person is there to ask. The terminal and its servers stay for
# the verifier and for later steps, until Harbor removes the environment.
UNATTENDED = Settings(
    confirm="never", policy="built_in = false", keep=True, grace_seconds=7 * 86_400, call_timeout_seconds=120
)

# How old trajectory.json may get while the run goes on.
SAVE_EVERY_SECONDS = 5

# How long Harbor's time limit may be overrun in order to stop the run and save it.
WIND_UP_SECONDS = 30


class Deckhand(BaseAgent):
    MODEL_CONNECTION = model.CONNECTION
    capabilities = AgentCapabilities(
        atif=True, base_url=True, mcp_servers=True, reasoning_effort=True, resume=True, skills=True
    )
    options_model = Options
    options: Options

    def __init__(self, logs_dir: Path, model_name: str | None = None, **kwargs: Any) -> None:
        super().__init__(logs_dir, model_name, **kwargs)
        self._model = model.Model.of(model_name, self.model_connection)
        self._bridge: Bridge | None = None
        self._run_id: str | None = None
        self._steps_reported = 0

    @staticmethod
    def name() -> str:
        return "deckhand"

    def version(self) -> str:
        return deckhand.__version__

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        super().preflight(kwargs, env)
        try:
            deckhand_programs.command()
            deckhand_programs.tools()
        except FileNotFoundError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def check_model_credentials(cls, connection: ResolvedModelConnection, **given: Any) -> None:
        model.Model.of(given["kwargs"]["model_name"], connection)
        require_api_key_for_default_endpoint(connection, cls.name())

    @classmethod
    def resolve_model_connection_config(
        cls, model_name: str | None, resolve_env: Callable[..., tuple[str, str] | None], **given: Any
    ) -> ResolvedModelConnection:
        options = given.pop("kwargs", None) or {}
        given.pop("spec", None)
        if options.get("use_responses_api") and not given.get("model_api_format"):
            given["model_api_format"] = ModelApiFormat.OPENAI_RESPONSES
        given.update(
            agent_name=cls.name(),
            base_url_from_kwargs=options.get("api_base") or None,
            model_api_key_from_kwargs=(options.get("llm_kwargs") or {}).get("api_key"),
        )
        return model.connection(model_name, resolve_env, **given)

    async def setup(self, environment: BaseEnvironment) -> None:
        sandbox = await Sandbox.install(environment)
        # Not in logs_dir, which the task can write to. Harbor never says that a trial is over.
        self._folder = private_folder()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._bridge = Bridge(
            sandbox, f"unix:{self._folder}/bridge", self.model_connection.api_key, self.logger
        )

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self._run_id, self._steps_reported = None, 0
        skills = await prompt.skills(environment, self.skills_dir)
        await self._work(instruction + prompt.servers(self.mcp_servers) + skills, context)

    async def resume(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if self._run_id is None:
            return await self.run(instruction, environment, context)
        # Harbor copied the last step's files into the environment, and would copy them back over the new.
        logs = shlex.quote(str(self.environment_logs_dir))
        await environment.exec(f"rm -f {logs}/trajectory*.json {logs}/recording.cast", user="root")
        await self._work(instruction, context)

    async def _work(self, instruction: str, context: AgentContext) -> None:
        if (bridge := self._bridge) is None:
            raise RuntimeError("setup has not been called")
        variables, settings = self._configuration(bridge.address)
        async with (
            bridge.serving(),
            AsyncClient(state=self._folder / "state", environment=variables) as client,
        ):
            before = None
            if self._run_id is None:
                run = await client.start(instruction, **settings)
                self._run_id = run.id
            else:
                run = await client.get(self._run_id)
                before = await run.result()
                run.cursor = before.cursor
                await run.resume(instruction, max_steps=before.steps_used + self.options.max_turns)
            try:
                await self._follow(run)
            finally:
                # Harbor's time limit arrives as a cancellation. What is in the foreground may be a server
                # that the verifier needs, so the run stops and the terminal is left alone.
                bridge.interrupts = False
                result = await _to_its_end(self._wind_up(run, before, context))
        for warning in result.warnings:
            self.logger.warning("%s", warning)
        if result.run_outcome == "failed":
            raise report.failure(result)

    def _configuration(self, executor: str) -> tuple[dict[str, str], Settings]:
        """The agent service's environment, and the run's settings. Secrets go in the first only."""
        variables = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("DECKHAND_") or name.endswith("_API_KEY"))
        }
        variables.update(self._model.variables)
        headers = {}
        for n, (name, value) in enumerate(self.options.headers(self.session_id or uuid.uuid4().hex).items()):
            variables[f"MODEL_HEADER_{n}"], headers[name] = value, f"env:MODEL_HEADER_{n}"
        settings = self.options.settings(self._model)
        settings.update(UNATTENDED)
        settings.update({"header": headers, "executor": executor})
        return variables, settings

    async def _follow(self, run: AsyncRun) -> None:
        due = 0.0
        async for event in run.events():
            if event.kind == "observation" and time.monotonic() >= due:
                await self._save_trajectory(run, await run.trajectory())
                due = time.monotonic() + SAVE_EVERY_SECONDS

    async def _wind_up(self, run: AsyncRun, before: Result | None, context: AgentContext) -> Result:
        if (result := await run.result()).state != "stopped":
            result = await run.cancel()
        trajectory = await run.trajectory()
        steps, self._steps_reported = trajectory["steps"][self._steps_reported :], len(trajectory["steps"])
        report.fill(context, self.model_name or self._model.name, before, result, steps)
        await self._save_trajectory(run, trajectory)
        if self.options.store_all_messages and context.metadata:
            context.metadata["all_messages"] = report.messages((await _histories(run))[-1])
        if self.options.record_terminal_session and result.session_id:
            (recording,) = (await run.export("cast")).values()
            report.write(self.logs_dir / "recording.cast", recording)
        return result

    async def _save_trajectory(self, run: AsyncRun, trajectory: report.Json) -> None:
        is_linear = self.options.trajectory_config.linear_history
        for name, content in report.chain(await _histories(run) if is_linear else [trajectory]).items():
            report.write(self.logs_dir / name, content)


async def _to_its_end(winding_up: Awaitable[Result]) -> Result:
    """A time limit that falls just after the run has stopped must not cost its record."""
    task = asyncio.ensure_future(asyncio.wait_for(winding_up, WIND_UP_SECONDS))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


async def _histories(run: AsyncRun) -> list[report.Json]:
    return [json.loads(data) for data in (await run.export("linear")).values()]
