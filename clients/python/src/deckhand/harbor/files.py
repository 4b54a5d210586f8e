"""The files that a trial leaves in its agent's folder, under the names that Terminus-2 gives them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from deckhand.harbor.report import is_compaction

Json = dict[str, Any]

RECORDING = "recording.cast"
PANE = "terminus_2.pane"
PATTERNS = ("trajectory*.json", RECORDING, PANE)


def trajectories(histories: list[Json], session_id: str, agent_extra: Json) -> dict[str, Json]:
    """Names trajectories as Harbor's tools expect them, each pointing at the next."""
    files = {}
    for index, history in enumerate(histories):
        history["session_id"] = f"{session_id}-cont-{index}" if index else session_id
        history["agent"]["extra"].update(agent_extra)
        if index:
            history["agent"]["extra"]["continuation_index"] = index
        if index + 1 < len(histories):
            history["continued_trajectory_ref"] = f"trajectory.cont-{index + 1}.json"
        files[f"trajectory.cont-{index}.json" if index else "trajectory.json"] = history
    return files


def summaries(trajectory: Json, session_id: str) -> dict[str, Json]:
    """A trajectory for each summary that the model wrote. The step that it led to is made to point at it."""
    files = {}
    for number, step in enumerate(filter(is_compaction, trajectory["steps"]), 1):
        name = f"trajectory.summarization-{number}-summary.json"
        own_id = f"{session_id}-summarization-{number}-summary"
        reference = {"session_id": own_id, "trajectory_path": name}
        step["observation"] = {"results": [{"subagent_trajectory_ref": [reference]}]}
        metrics = {key: step["extra"].get(key) for key in ("prompt_tokens", "completion_tokens", "cost_usd")}
        files[name] = {
            "schema_version": trajectory["schema_version"],
            "session_id": own_id,
            "agent": {
                **{key: trajectory["agent"][key] for key in ("name", "version", "model_name")},
                "extra": {"parent_session_id": session_id, "summarization_index": number},
            },
            "steps": [{"step_id": 1, "source": "agent", "message": step["message"], "metrics": metrics}],
        }
    return files


def pane(recording: bytes) -> bytes:
    """The raw output in an asciicast."""
    events = map(json.loads, recording.splitlines()[1:])
    return "".join(text for _, code, text in events if code == "o").encode()


def write(path: Path, content: Json | bytes) -> None:
    """The folder may be mounted in the task, so a link that was left at `path` is replaced, not followed."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    draft = path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:
        file.write(data)
    draft.replace(path)


def write_images(folder: Path, images: dict[str, bytes]) -> None:
    """Puts images where the trajectories in `folder` name them."""
    for name, data in images.items():
        path = folder / "images" / Path(name).name
        if path.parent.is_symlink():
            path.parent.unlink()
        write(path, data)
