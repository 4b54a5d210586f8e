"""What a client cannot make a shared agent service do. Every target here is the test's own."""

import select
import socket
from collections.abc import Iterator
from typing import Any

import pytest
from scripted_model import DONE

from .api import Api, refused
from .scripts import typing
from .team import EXECUTOR_TOKEN, TOKENS, Team


@pytest.fixture
def port() -> Iterator[int]:
    """A port that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        assert select.select([listener], [], [], 0)[0] == [], "the service connected"


def assert_not_allowed(api: Api, settings: dict[str, Any], stopped: str) -> None:
    """A start, a resume and a fork are all refused."""
    before = api("ListRuns")
    with refused("NOT_ALLOWED"):
        api.start(**settings)
    for method in ("ResumeRun", "ForkRun"):
        with refused("NOT_ALLOWED"):
            api(method, run_id=stopped, message="Again.", settings=settings)
    assert api("ListRuns") == before


def test_a_client_cannot_name_a_command_or_an_address_as_its_executor(team: Team, port: int):
    api = team.agent().api
    outside = team.executor(listen=f"unix:{team.scratch.root}/outside.sock")
    stopped = api.expect(api.start()).run_id
    for executor in (f"exec:touch {team.scratch.work}/ran", f"127.0.0.1:{port}", outside.address):
        assert_not_allowed(api, {"executor": executor}, stopped)
    with refused("NOT_ALLOWED"):
        api("StartRun", task="Replay.", replay=[{}], settings={"executor": f"127.0.0.1:{port}"})
    assert team.scratch.read("ran") is None
    assert "session opened" not in outside.process.stderr


def test_a_client_cannot_name_a_model_server(team: Team, port: int):
    api = team.agent().api
    stopped = api.expect(api.start()).run_id
    for url in (f"http://127.0.0.1:{port}/v1", f"{team.model.url}/../other"):
        assert_not_allowed(api, {"base_url": url}, stopped)
    assert_not_allowed(api, {"header": [f"Host: 127.0.0.1:{port}"]}, stopped)
    with refused("INVALID_ARGUMENT"):
        api.start(base_url=f"{team.model.url.removesuffix('/v1')}@127.0.0.1:{port}/v1")
    assert {call.path for call in team.model.requests} == {"/v1/chat/completions"}


def test_a_client_cannot_use_a_provider_that_the_operator_did_not_name(team: Team):
    api = team.agent().api
    stopped = api.expect(api.start()).run_id
    assert_not_allowed(api, {"model": "anthropic/scripted", "base_url": team.model.url}, stopped)


def test_a_client_can_choose_among_the_operator_s_endpoints_and_each_gets_only_its_own_key(team: Team):
    second = team.scratch.model(DONE)
    api = team.agent("--endpoint", f"openai={second.url}").api
    api.expect(api.start(base_url=second.url))
    assert len(second.requests) == 2
    assert "key-of" not in str(second.requests)


def test_a_client_cannot_have_a_variable_of_the_service_sent_as_a_header(team: Team):
    api = team.agent(env={"PRIVATE": "the-service-s-own"}).api
    stopped = api.expect(api.start()).run_id
    assert_not_allowed(api, {"header": ["X-Copy: env:PRIVATE"]}, stopped)
    assert "the-service-s-own" not in str(team.model.requests)


def test_a_path_in_a_setting_is_text_and_no_file_of_the_service_is_read(team: Team):
    private = team.scratch.root / "private"
    private.write_text("the-service-s-own {instruction} {terminal_state}")
    api = team.agent().api
    template = f"{private} {{instruction}} {{terminal_state}}"
    run = api.expect(api.start(task=str(private), prompt_template=template)).run_id
    assert team.model.requests[0].shown.startswith(f"{private} {private}")
    assert "the-service-s-own" not in str(team.model.requests)

    private.write_text("built_in = false\n")
    with refused("INVALID_ARGUMENT"):
        api.start(policy=str(private))
    with refused("NOT_FOUND"):
        list(api("DownloadOutput", run_id=run, path=str(private)))
    with refused("INVALID_ARGUMENT"):
        api(
            "StartRun",
            task="Go.",
            settings={"model": "openai/scripted"},
            inputs=[{"archive_id": str(private)}],
        )


def test_a_shell_is_given_no_token_key_or_database_address(team: Team):
    team.script(typing("env > seen"))
    agent = team.agent(env={"PRIVATE": "the-service-s-own"})
    agent.api.expect(agent.api.start())
    seen = team.scratch.read("seen")
    assert "RUN=run" in seen
    for secret in (agent.key, EXECUTOR_TOKEN, team.database, "the-service-s-own", *TOKENS.values()):
        assert secret not in seen


def test_the_trajectory_is_written_by_the_client(team: Team):
    elsewhere = team.scratch.root / "client"
    elsewhere.mkdir()
    team.cli(team.agent(), "run", "Go.", "--json", "--trajectory", "t.json", cwd=elsewhere).expect(
        "completed"
    )
    assert [path.name for path in elsewhere.iterdir()] == ["t.json"]
    assert list(team.scratch.work.iterdir()) == []
