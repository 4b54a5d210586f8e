"""Tests of the web console in Chromium: real services and tmux, with a scripted model."""

import sys

from harness import REPOSITORY

# For the generated gRPC stubs, whether or not the Python client is installed.
sys.path.insert(0, str(REPOSITORY / "clients/python/src"))
