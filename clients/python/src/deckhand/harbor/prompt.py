"""Tells the model of a task's MCP servers and skills, which it uses from the terminal."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import yaml
from harbor.models.task.config import MCPServerConfig

from deckhand.harbor.transport import Transport

MARK = "deckhand-skill:"
FRONT_MATTER = re.compile(r"\ufeff?---[ \t]*\r?\n(.*?)\n---", re.DOTALL)


def servers(configs: Sequence[MCPServerConfig]) -> str:
    lines = [
        f"- {server.name} (stdio): start it with `{shlex.join([server.command or '', *server.args])}`"
        if server.transport == "stdio"
        else f"- {server.name} ({server.transport}): {server.url}"
        for server in configs
    ]
    return _section("You can use these MCP servers:", lines)


async def skills(transport: Transport, folder: str | None) -> str:
    if not folder:
        return ""
    listed = await transport.run(
        f'for file in {shlex.quote(folder.rstrip("/"))}/*/SKILL.md; do [ -f "$file" ] && '
        f'printf "\\n{MARK}%s\\n" "$file" && head -c 16384 "$file"; done'
    )
    lines = []
    for entry in re.split(f"^{MARK}", listed, flags=re.MULTILINE)[1:]:
        path, _, text = entry.partition("\n")
        if summary := _summary(text):
            lines.append(f"- {summary} ({path.strip()})")
    return _section("You can use these skills. When one fits the work, read its file first:", lines)


def _summary(text: str) -> str | None:
    """None for a file that does not say what it is, which is then no skill."""
    found = FRONT_MATTER.match(text)
    try:
        fields = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError:
        return None
    if not isinstance(fields, dict) or not {"name", "description"} <= fields.keys():
        return None
    return " ".join(f"{fields['name']}: {fields['description']}".split())


def _section(heading: str, lines: list[str]) -> str:
    return "\n".join(["\n", heading, *lines]) if lines else ""
