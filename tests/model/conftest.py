"""A real model under llama.cpp: `llama-server` from the PATH, and the file that DECKHAND_TEST_GGUF names."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Scratch, until

CONTEXT_TOKENS = 2048


@pytest.fixture(scope="session")
def server() -> Iterator[str]:
    """The base URL."""
    program, weights = shutil.which("llama-server"), Path(os.environ.get("DECKHAND_TEST_GGUF", ""))
    if not program or not weights.is_file():
        pytest.exit("put llama-server on the PATH, and a small chat model's file in DECKHAND_TEST_GGUF", 2)
    with Scratch() as machine:
        flags = ["--host", "127.0.0.1", "--port", 0, "--ctx-size", CONTEXT_TOKENS, "--parallel", 1]
        process = machine.spawn(program, "--model", weights.resolve(), *flags, "--offline", "--no-webui")

        def listening() -> re.Match[str] | None:
            assert process.popen.poll() is None, process.stderr
            return re.search(r"listening on (http://\S+)\s", process.stderr)

        yield f"{until(listening, 'the model to load', 300)[1]}/v1"


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine
