"""The package is taken from the checkout, and the programs from DECKHAND_BIN."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import BIN, Scratch

HERE = Path(__file__).resolve().parent
IMPORTS = [str(HERE.parent / "src"), str(HERE / "trials")]
sys.path[:0] = IMPORTS

# Harbor would otherwise try outside hosts.
OFFLINE = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
os.environ.update(OFFLINE)

TOOLS = Path(os.environ.get("DECKHAND_TOOLS", BIN / "tools")).resolve()


@pytest.fixture
def scratch(monkeypatch: pytest.MonkeyPatch) -> Iterator[Scratch]:
    """A scratch machine that this process is on too, since the package starts services as its children."""
    with Scratch() as machine, monkeypatch.context() as patch:
        machine.env.update(
            OFFLINE, DECKHAND_BIN=str(BIN), DECKHAND_TOOLS=str(TOOLS), PYTHONPATH=os.pathsep.join(IMPORTS)
        )
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
            patch.delenv(name)
        for name, value in machine.env.items():
            patch.setenv(name, value)
        patch.setattr(tempfile, "tempdir", str(machine.tmp))
        patch.chdir(machine.work)
        yield machine


@pytest.fixture(scope="session")
def outside() -> dict[str, str]:
    """The caller's own environment, which says how to reach a package index."""
    return dict(os.environ)


@pytest.fixture
def image(outside: dict[str, str], scratch: Scratch, monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """An image with bash and python3, on the caller's Docker and Podman, which the test can now reach."""
    own = {"DOCKER_CONFIG": f"{outside['HOME']}/.docker", "PATH": f"{sys.prefix}/bin:{scratch.env['PATH']}"}
    own |= {name: value for name, value in outside.items() if name.startswith(("DOCKER_", "CONTAINERS_"))}
    scratch.env.update(own)
    # Undone before `scratch` gives the caller's own variables back, which it would otherwise remove.
    with monkeypatch.context() as patch:
        for name, value in own.items():
            patch.setenv(name, value)
        yield outside["DECKHAND_TEST_IMAGE"]


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
