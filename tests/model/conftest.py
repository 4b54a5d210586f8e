"""A real model under llama.cpp: `llama-server` from the PATH, and the file that DECKHAND_TEST_GGUF names."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Scratch, until

CONTEXT_TOKENS = 2048
PROXY_KEY = "sk-test-0a1b2c3d4e5f60718293"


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


@pytest.fixture(scope="session")
def proxy(server: str) -> Iterator[str]:
    """The base URL of a LiteLLM proxy, which reaches the server over two protocols."""
    prices = {"input_cost_per_token": 1e-3, "output_cost_per_token": 1e-3}
    routes = {
        "ours": {"model": "openai/local", "api_base": server},
        "claude-haiku-4-5": {"model": "anthropic/local", "api_base": server.removesuffix("/v1")},
    }
    models = [
        {"model_name": name, "litellm_params": {**route, "api_key": "none", **prices}}
        for name, route in routes.items()
    ]
    config = {
        "model_list": models,
        "general_settings": {"master_key": PROXY_KEY},
        "litellm_settings": {"include_cost_in_streaming_usage": True},
    }
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    with Scratch() as machine:
        (machine.work / "config.yaml").write_text(json.dumps(config))
        flags = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", 0, "--telemetry", "False"]
        process = machine.spawn(os.environ["DECKHAND_TEST_LITELLM"], *flags, env=offline)

        def listening() -> re.Match[str] | None:
            assert process.popen.poll() is None, process.stderr
            return re.search(r"running on (http://\S+)\s", process.stderr)

        yield until(listening, "the proxy to listen", 300)[1]


@pytest.fixture
def proxy_variables(proxy: str) -> dict[str, str]:
    return {"LITELLM_PROXY_API_BASE": proxy, "LITELLM_PROXY_API_KEY": PROXY_KEY}
