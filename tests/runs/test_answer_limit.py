"""A model's answer may take 16 MiB once it is decompressed, and no more is read."""

import gzip
import json

import pytest
from scripted_model import DONE

from .memory import peak_mib
from .protocols import CHAT, PROTOCOLS
from .readings import go_on
from .scripts import in_order

LIMIT_BYTES = 16 << 20
GZIP = {"Content-Encoding": "gzip"}


def padded(protocol, size):
    """An answer of exactly `size` bytes."""
    return json.dumps(protocol.answer(DONE)["body"]).encode().ljust(size)


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
def test_one_byte_too_many_stops_the_run_with_no_retry(scratch, protocol):
    model = scratch.model(in_order({"body": padded(protocol, LIMIT_BYTES + 1)}, protocol.answer(DONE)))
    stopped = scratch.run(model, name=protocol.model).expect("incomplete", "llm_unavailable")
    assert "16 MiB" in stopped["detail"] and len(model.requests) == 1
    go_on(scratch, "resume", stopped).expect("completed")


def test_a_compressed_answer_of_exactly_the_limit_is_taken(scratch):
    whole = {"body": gzip.compress(padded(CHAT, LIMIT_BYTES), 1), "headers": GZIP}
    model = scratch.model(in_order(whole, DONE))
    assert scratch.run(model).expect("completed")["steps_used"] == len(model.requests) == 2
    assert "gzip" in model.requests[0].headers["accept-encoding"]


@pytest.mark.parametrize("status", [200, 400, 429])
def test_a_small_body_that_unpacks_to_a_huge_one_takes_little_memory(scratch, status):
    model = scratch.model({"status": status, "body": gzip.compress(b" " * (256 << 20), 1), "headers": GZIP})
    run = scratch.start_run(model)
    assert peak_mib(run) < 64
    assert "16 MiB" in run.wait().expect("incomplete", "llm_unavailable")["detail"]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("status", "outcome"), [(200, ("incomplete", "llm_unavailable")), (400, ("failed", "bad_request"))]
)
def test_a_body_of_many_small_values_takes_little_memory(scratch, status, outcome):
    model = scratch.model({"status": status, "body": b'{"unknown": [' + b"0," * (4 << 20) + b"0]}"})
    run = scratch.start_run(model, "--llm-retries", 0)
    assert peak_mib(run) < 64
    assert len(run.wait().expect(*outcome)["detail"]) < 1000
