"""Typing lines into a run, and reading back what they printed and changed."""

import os
import re
import stat
from pathlib import Path

from harness import Argument, Ended, Scratch
from scripted_model import DONE, Json, ScriptedModel

from ..readings import go_on, news
from ..scripts import in_order, typing

SANDBOX = ("--sandbox", "--network", "none")


def printed(model: ScriptedModel, call: int) -> list[str]:
    """The lines that the model was shown in that call."""
    return [line.rstrip() for line in news(model.requests[call]).splitlines()]


def steps(scratch: Scratch, *lines: str) -> ScriptedModel:
    """A model that types each line as a step of its own, whatever history it is sent."""
    return scratch.model(in_order(*map(typing, lines), DONE))


def run_steps(scratch: Scratch, *lines: str, flags: tuple[Argument, ...] = SANDBOX, **options) -> Json:
    return scratch.run(steps(scratch, *lines), *flags, **options).expect("completed")


def output_of(scratch: Scratch, line: str, *flags: Argument, **options) -> list[str]:
    """What one line prints in a run with these flags."""
    model = steps(scratch, framed(line))
    scratch.run(model, *flags, **options).expect("completed")
    return inside_frame(model, 1)


def output_in_fork(scratch: Scratch, result: Json, step: int, line: str, *flags, **options) -> list[str]:
    model = steps(scratch, framed(line))
    flags = ("--at-step", step, "--base-url", model.url, *flags)
    go_on(scratch, "fork", result, *flags, **options).expect("completed")
    return inside_frame(model, 1)


def framed(line: str) -> str:
    return f"echo BEGIN; {line}; echo END"


def inside_frame(model: ScriptedModel, call: int) -> list[str]:
    lines = printed(model, call)
    return lines[lines.index("BEGIN") + 1 : lines.index("END")]


def changed(result: Json) -> dict[str, str]:
    return {file["path"]: file["kind"] for file in result["changes"]["files"]}


def apply(scratch: Scratch, result: Json, *flags: Argument, **options) -> Ended:
    return scratch.deckhand("apply", result["run_id"], *flags, **options)


def tree(folder: Path) -> dict[str, tuple[int, bytes | str | None]]:
    """The mode and the contents or target of all that is in a folder."""
    found = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        content = None
        if stat.S_ISLNK(mode):
            content = os.readlink(path)
        elif stat.S_ISREG(mode):
            content = path.read_bytes()
        found[str(path.relative_to(folder))] = (mode, content)
    return found


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def stored_bytes(scratch: Scratch) -> int:
    return sum(path.stat().st_size for path in (scratch.state / "blobs").iterdir())


def live_sandboxes(scratch: Scratch) -> list[Path]:
    return list((scratch.home / ".cache/deckhand/scratch").iterdir())


def assert_cannot_open(ended: Ended, *patterns: str) -> None:
    """The run has failed for want of a terminal, with one line that matches each of `patterns`."""
    detail = ended.expect("failed", "no_terminal")["detail"]
    assert "\n" not in detail and all(re.search(pattern, detail) for pattern in patterns), detail
