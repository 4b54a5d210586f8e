import os
from collections.abc import Iterator

import pytest
from harness import Scratch

# Importing Harbor would otherwise try outside hosts.
os.environ.update(
    HARBOR_TELEMETRY="off",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine
