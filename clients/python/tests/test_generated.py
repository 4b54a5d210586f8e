"""The generated files match proto/ and the asyncio classes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import REPOSITORY


def check(*flags: str | Path) -> subprocess.CompletedProcess[str]:
    command = ["uv", "run", "--quiet", REPOSITORY / "clients/python/generate.py", "--check", *flags]
    # Where the machine has no uv, or no Python that suits the script, scripts/venv has left them here.
    path = os.pathsep.join([os.environ["PATH"], f"{sys.prefix}/uv/bin", f"{sys.prefix}/bin"])
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path})


def test_nothing_has_drifted():
    checked = check()
    assert checked.returncode == 0, checked.stderr


def test_a_new_setting_is_noticed(tmp_path):
    shutil.copytree(REPOSITORY / "proto/deckhand", tmp_path / "deckhand")
    proto, opening = tmp_path / "deckhand/v1/agent.proto", "message RunSettings {\n"
    proto.write_text(proto.read_text().replace(opening, f"{opening}// New.\noptional bool new = 999;\n"))

    checked = check("--protos", tmp_path)
    assert checked.returncode == 1
    assert "deckhand/settings.py" in checked.stderr and "deckhand/v1/agent_pb2.py" in checked.stderr
