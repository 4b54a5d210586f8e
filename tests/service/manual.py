"""The examples in docs/service.md and docs/terminals.md."""

import re

from harness import REPOSITORY


def example(heading: str) -> str:
    """The shell blocks under a heading, as one script."""
    page = "".join((REPOSITORY / "docs" / name).read_text() for name in ("service.md", "terminals.md"))
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page, re.M | re.S)
    assert section, f"the manual has no heading {heading!r}"
    blocks = re.findall(r"^```sh\n(.*?)^```", section[1], re.M | re.S)
    assert blocks, f"the manual has no example under {heading!r}"
    return "".join(blocks)
