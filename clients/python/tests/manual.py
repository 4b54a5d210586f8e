"""The examples in a page of the manual."""

import re

from harness import REPOSITORY
from scripted_model import ScriptedModel


def blocks(page: str, language: str) -> list[tuple[str, str]]:
    """Each block of a language, with the `text` block after it, which is what it prints."""
    text = (REPOSITORY / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", text, re.M | re.S)
    assert found, f"{page} has no {language} block"
    return found


def pointed_at(model: ScriptedModel, code: str) -> str:
    """An example whose every model is served by the scripted one."""
    return code.replace(" model=", f" base_url={model.url!r}, model=")
