"""Real Harbor trials, in this process, by default in the bubblewrap environment."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult
from harbor.trial.trial import Trial
from harness import Scratch
from scripted_model import ScriptedModel


@dataclass(frozen=True)
class Finished:
    result: TrialResult
    folder: Path

    @property
    def verdict(self) -> tuple[float | None, str | None]:
        """The reward, and the name of the exception."""
        graded, raised = self.result.verifier_result, self.result.exception_info
        if raised:
            print(raised.exception_traceback)
        return graded and graded.rewards["reward"], raised and raised.exception_type

    @property
    def metadata(self) -> dict[str, Any]:
        return self.result.agent_result.metadata

    @property
    def commands(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / "commands.jsonl").read_text().splitlines()]

    def trajectory(self, path: str = "agent/trajectory.json") -> Trajectory:
        return Trajectory.model_validate_json((self.folder / path).read_text())


class Trials:
    def __init__(self, scratch: Scratch) -> None:
        self.task = scratch.root / "task"
        self.folder = scratch.root / "trials"
        shutil.copytree(Path(__file__).with_name("serve-total"), self.task)

    def write(self, name: str, text: str) -> None:
        """Changes a file of the task."""
        (self.task / name).parent.mkdir(parents=True, exist_ok=True)
        (self.task / name).write_text(text)

    def verify(self, condition: str, folder: str = ".") -> None:
        script = f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
        self.write(f"{folder}/tests/test.sh", script)

    async def create(
        self, model: ScriptedModel, environment: dict[str, Any] | None = None, **agent: Any
    ) -> Trial:
        ours = {"import_path": "deckhand.harbor:Deckhand", "model_name": "openai/scripted"}
        config = TrialConfig(
            task={"path": self.task},
            trials_dir=self.folder,
            agent={**ours, "base_url": model.url, **agent},
            environment={"import_path": "bubblewrap:Bubblewrap", **(environment or {})},
        )
        return await Trial.create(config)

    async def run(self, model: ScriptedModel, environment: dict[str, Any] | None = None, **agent: Any):
        return await self.finish(await self.create(model, environment, **agent))

    async def finish(self, trial: Trial) -> Finished:
        return Finished(await trial.run(), trial.paths.trial_dir)


@pytest.fixture
def trials(scratch: Scratch) -> Trials:
    if os.geteuid() != 0:
        pytest.skip("entering the bubblewrap environment needs root")
    return Trials(scratch)
