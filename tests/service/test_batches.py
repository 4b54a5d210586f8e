"""Batches and messages through the API, on replicas that share a database."""

import pytest

from .api import refused
from .scripts import Gate, typing
from .team import TOKENS

SETTINGS = {"model": "openai/scripted", "check": "false"}


@pytest.fixture
def api(team):
    return team.agent().api


def open_batch(api):
    return api("OpenBatch", name="nightly", settings=SETTINGS, task_ids=["t"]).opening_id


def start(api, opening_id, settings=SETTINGS, **fields):
    return api(
        "StartAttempt",
        opening_id=opening_id,
        task_id="t",
        run={"task": "Do.", "settings": settings},
        **fields,
    )


def test_a_repeated_retry_starts_one_run(api):
    first = start(api, open_batch(api)).run.run_id
    api.expect(first)
    opening_id = open_batch(api)
    second = start(api, opening_id, retry_failed=True).run.run_id
    api.expect(second)
    assert first != second == start(api, opening_id, retry_failed=True).run.run_id


def test_an_attempt_must_be_of_its_batch_and_its_owners(team, api):
    opening_id = open_batch(api)
    with refused("INVALID_ARGUMENT", "temperature"):
        start(api, opening_id, {**SETTINGS, "temperature": 1.5})
    with refused("INVALID_ARGUMENT", "no attempt 2"):
        start(api, opening_id, attempt=2)
    with refused("BATCH_NOT_FOUND"):
        start(team.connect(team.agents[0].address, TOKENS["ops"]), opening_id)


def test_an_attempt_names_a_folder_that_it_may_share(api):
    opening_id = open_batch(api)
    assert start(api, opening_id, dry_run=True).folder == "the executor's own folder"
    assert start(api, opening_id, {**SETTINGS, "sandbox": True}, dry_run=True).folder == ""


def test_another_replica_tells_a_run_once(team, api, gate):
    team.script(typing(Gate.WAIT))
    other = team.agent().api
    run_id = api.start()
    gate.reached()
    for _ in range(2):
        other("TellRun", run_id=run_id, request_id="once", message="Use uv.")
    gate.open()
    api.expect(run_id)
    assert str(team.model.requests[-1].body["messages"]).count("Use uv.") == 1
    with refused("RUN_HAS_STOPPED"):
        other("TellRun", run_id=run_id, message="Late.")


def test_last_is_the_callers_own(team, api):
    ours = api.start()
    team.connect(team.agents[0].address, TOKENS["ops"]).start()
    assert api.get("last").run_id == ours
