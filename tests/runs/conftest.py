import os
from collections.abc import Iterator

import pytest
from harness import Scratch

# Importing Harbor would otherwise try outside hosts.
os.environ.update(HARBOR_TELEMETRY="off", LITELLM_LOCAL_MODEL_COST_MAP="True")


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine
