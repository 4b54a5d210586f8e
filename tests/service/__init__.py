"""Tests of Deckhand as a shared service and on other machines: real processes, with a scripted model."""

import sys

import pytest
from harness import REPOSITORY

# For the generated gRPC stubs, whether or not the Python client is installed.
sys.path.insert(0, str(REPOSITORY / "clients/python/src"))
pytest.register_assert_rewrite(f"{__name__}.api", f"{__name__}.team")
