"""The Docker that some figures are measured on, or beside."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from results import Reading

IMAGE = os.environ.get("DECKHAND_TEST_IMAGE")


def not_measured(figure: str) -> Reading:
    return Reading(figure, "not measured: set DECKHAND_TEST_IMAGE to an image with tmux and asciinema")


def variables() -> dict[str, str]:
    """What a scratch machine needs to reach it."""
    own = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    return {"DOCKER_CONFIG": str(Path.home() / ".docker"), **own}


def run(*arguments: str | Path) -> str:
    return subprocess.run(
        ["docker", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


@contextmanager
def container(image: str) -> Iterator[str]:
    name = run("run", "--detach", "--network", "none", image, "sleep", "infinity")
    try:
        yield name
    finally:
        run("rm", "--force", name)


@contextmanager
def derived(image: str, script: str) -> Iterator[str]:
    """An image with what `script` has written."""
    with container(image) as name:
        run("exec", name, "bash", "-c", script)
        made = run("commit", name)
    try:
        yield made
    finally:
        run("rmi", "--no-prune", made)
