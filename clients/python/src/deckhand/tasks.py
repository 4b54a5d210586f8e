"""One task of a batch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

from deckhand import requests
from deckhand.settings import Settings

Path = str | os.PathLike[str]

# The settings that a task has in place of the batch's.
OWN_SETTINGS = (
    "workdir",
    "image",
    "setup",
    "check",
    "max_steps",
    "max_total_tokens",
    "max_cost",
    "max_time_seconds",
    "max_command_time_seconds",
)


@dataclass(frozen=True)
class Task:
    """`env`, `labels` and `copy_in` add to the batch's. Any other field that is set replaces the batch's."""

    id: str
    """Names it in reports, and finds its earlier runs."""
    task: str
    _: KW_ONLY
    workdir: Path | None = None
    image: str | None = None
    env: Mapping[str, str] | Sequence[str] | None = None
    setup: str | None = None
    check: str | None = None
    labels: Mapping[str, str] | None = None
    copy_in: Mapping[str, str] | Mapping[Path, str] | None = None
    max_steps: int | None = None
    max_total_tokens: int | None = None
    max_cost: float | None = None
    max_time_seconds: float | None = None
    max_command_time_seconds: float | None = None

    def settings_over(self, shared: Settings) -> Settings:
        merged = dict(shared)
        for name in OWN_SETTINGS:
            if (value := getattr(self, name)) is not None:
                merged[name] = value
        merged["env"] = requests.pairs("env", shared.get("env") or ()) + requests.pairs("env", self.env or ())
        return cast(Settings, merged)
