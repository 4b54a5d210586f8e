"""Each limit admits what is within it, and names itself in the refusal of what is past it."""

from collections.abc import Iterator

import pytest
from harness import Scratch, until
from postgres import Postgres

from .api import refused
from .team import TOKENS, Team

MIB = 1 << 20
SETTINGS = {"model": "openai/scripted", "context_window": 10_000_000}

# The limit, and the fields of a StartRun of a given size.
SIZES = {
    "task": (MIB, lambda size: {"task": "x" * size}),
    "request id": (200, lambda size: {"request_id": "x" * size}),
    "labels": (64, lambda size: {"labels": {f"k{n}": "v" for n in range(size)}}),
    "outputs": (64, lambda size: {"outputs": [f"file-{n}" for n in range(size)]}),
    "label": (1024, lambda size: {"labels": {"k": "v" * size}}),
    "annotations": (64, lambda size: {"annotations": {f"k{n}": "v" for n in range(size)}}),
    "annotation": (1024, lambda size: {"annotations": {"k": "v" * size}}),
}


@pytest.fixture(scope="module")
def shared(postgres: Postgres) -> Iterator[Team]:
    with Scratch() as scratch, Team(scratch, postgres.new_database()) as team:
        team.agent()
        yield team


@pytest.mark.parametrize("what", SIZES)
def test_a_run_is_taken_at_a_size_limit_and_refused_past_it(shared: Team, what: str):
    api, (limit, fields) = shared.agents[0].api, SIZES[what]
    run = api("StartRun", **{"task": "Go.", "settings": SETTINGS, **fields(limit)}).run.run_id
    api.expect(run)
    with refused("LIMIT_EXCEEDED", limit):
        api("StartRun", **{"task": "Go.", "settings": SETTINGS, **fields(limit + 1)})
    assert api("ListRuns", page_size=1).runs[0].run_id == run


@pytest.mark.parametrize("method", ["ResumeRun", "ForkRun"])
def test_a_message_for_the_model_is_limited(shared: Team, method: str):
    api = shared.agents[0].api
    run = api.expect(api.start())
    with refused("LIMIT_EXCEEDED", MIB):
        api(method, run_id=run.run_id, message="x" * (MIB + 1))
    assert api("ListRuns", page_size=1).runs[0] == run


def test_settings_are_limited(shared: Team):
    api = shared.agents[0].api
    with refused("LIMIT_EXCEEDED", MIB):
        api.start(prompt_template="{instruction}" + "x" * MIB)
    for script in ("setup", "check"):
        with refused("INVALID_ARGUMENT", 100 << 10):
            api.start(**{script: "#" * ((100 << 10) + 1)})


@pytest.mark.slow
def test_an_archive_is_limited_and_a_refused_one_is_not_kept(team: Team, postgres: Postgres):
    with refused("LIMIT_EXCEEDED", 1024 * MIB):
        team.agent().api("UploadArchive", *[{"data": bytes(MIB)}] * 1025)
    assert postgres.query("SELECT count(*) FROM archives", team.database) == "0"


def test_a_page_is_limited(shared: Team):
    api = shared.agents[0].api
    api("ListRuns", page_size=1000)
    with refused("LIMIT_EXCEEDED", 1000):
        api("ListRuns", page_size=1001)


def test_a_grpc_message_is_limited_on_both_services(shared: Team):
    with refused("OUT_OF_RANGE", 16 * MIB):
        shared.agents[0].api("StartRun", task="x" * 16 * MIB)
    with refused("OUT_OF_RANGE", 16 * MIB):
        shared.executors[0].api("SendKeys", keystrokes="x" * 16 * MIB)


def test_keystrokes_scripts_and_sessions_are_limited(team: Team):
    api = team.executor("--max-sessions", 1).api
    session = api("OpenSession").session_id
    with refused("LIMIT_EXCEEDED", MIB):
        api("SendKeys", session_id=session, sequence=1, keystrokes="#" * (MIB + 1))
    assert api("RunScript", session_id=session, script="#" * (100 << 10)).HasField("exit_code")
    with refused("LIMIT_EXCEEDED", 100 << 10):
        api("RunScript", session_id=session, script="#" * ((100 << 10) + 1))
    with refused("TOO_MANY_SESSIONS", "--max-sessions"):
        api("OpenSession")
    api("CloseSession", session_id=session)
    assert api("OpenSession").session_id != session


def test_the_command_line_slows_down_for_the_rate_limit(team: Team):
    team.cli(team.agent("--rate-limit", 1), "run", "Go.", "--json").expect("completed")


def test_a_token_past_its_rate_is_refused_for_a_while_and_others_are_not(team: Team):
    agent = team.agent("--rate-limit", 3)
    with refused("RATE_LIMITED", "3 calls a second", "token ci"):
        for _ in range(1000):
            agent.api("ListRuns")
    assert team.connect(agent.address, TOKENS["ops"]).status_of("ListRuns") == "OK"
    until(lambda: agent.api.status_of("ListRuns") == "OK", "the next second")
