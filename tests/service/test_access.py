"""Tokens, TLS and mutual TLS, on every method that the protos declare."""

import stat
from pathlib import Path

import grpc
import pytest
from authority import Authority
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Argument, Scratch, until

from .api import Api, methods_of
from .team import EXECUTOR_TOKEN, TOKENS, Team

both = pytest.mark.parametrize("service", ["agent", "executor"])

REFLECTION = [
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")
]


def serve(team: Team, service: str, *flags: Argument) -> tuple[str, str]:
    """The address of a new service, and a token that it accepts."""
    if service == "agent":
        return team.agent(*flags).address, TOKENS["ops"]
    return team.executor(*flags).address, EXECUTOR_TOKEN


def statuses(api: Api, service: str) -> dict[str, str]:
    found = {name: api.status_of(name) for name in methods_of(service)}
    for path in REFLECTION:
        found[path] = api.channel.stream_stream(path)(iter([]), metadata=api.metadata).code().name
    return found


def assert_refused(api: Api, service: str, code: str) -> None:
    found = statuses(api, service)
    assert found == dict.fromkeys(found, code)


def assert_let_in(api: Api, service: str) -> None:
    found = statuses(api, service)
    assert set(found.values()) <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}, found


def is_healthy(api: Api) -> bool:
    try:
        answer = health_pb2_grpc.HealthStub(api.channel).Check(health_pb2.HealthCheckRequest())
    except grpc.RpcError:
        return False
    return answer.status == answer.SERVING


@both
def test_every_method_but_health_needs_the_token(team: Team, service: str):
    address, token = serve(team, service)
    the_other_service_s = EXECUTOR_TOKEN if service == "agent" else TOKENS["ops"]
    for wrong in (None, "", token[:-1], token + "0", token.upper(), "ops", the_other_service_s):
        stranger = team.connect(address, wrong)
        assert_refused(stranger, service, "UNAUTHENTICATED")
        assert is_healthy(stranger)
    assert_let_in(team.connect(address, token), service)


@both
def test_tls_refuses_plain_text_and_still_needs_the_token(
    team: Team, service: str, ours: Authority, theirs: Authority
):
    address, token = serve(team, service, *ours.server.flags())
    assert_refused(team.connect(address, token), service, "UNAVAILABLE")
    assert_refused(team.connect(address, token, theirs.trusted()), service, "UNAVAILABLE")
    assert_refused(team.connect(address, None, ours.trusted()), service, "UNAUTHENTICATED")
    assert_let_in(team.connect(address, token, ours.trusted()), service)


@both
def test_mutual_tls_needs_our_certificate_and_the_token(
    team: Team, service: str, ours: Authority, theirs: Authority
):
    address, token = serve(team, service, *ours.server.flags(), "--tls-client-ca", ours.ca)
    for identity in (None, theirs.client):
        assert_refused(team.connect(address, token, ours.trusted(identity)), service, "UNAVAILABLE")
    assert_refused(team.connect(address, None, ours.trusted(ours.client)), service, "UNAUTHENTICATED")
    assert_let_in(team.connect(address, token, ours.trusted(ours.client)), service)


def test_a_run_completes_with_mutual_tls_on_both_hops(team: Team, ours: Authority):
    mutual = ("--tls-client-ca", ours.ca)
    team.executor(*ours.issue("executor", "DNS:pool.test").flags(), *mutual)
    onward = (
        "--executor-tls-ca",
        ours.ca,
        "--executor-tls-name",
        "pool.test",
        *ours.client.flags("--executor-tls"),
    )
    agent = team.agent(*ours.server.flags(), *mutual, *onward)
    team.cli(agent, "run", "Go.", "--json", "--tls-ca", ours.ca, *ours.client.flags()).expect("completed")


def test_the_command_line_says_why_it_was_not_let_in(team: Team, ours: Authority, theirs: Authority):
    agent = team.agent(*ours.server.flags(), "--tls-client-ca", ours.ca)
    right = ("--tls-ca", ours.ca, *ours.client.flags())
    cases = [
        ("token", right, {"DECKHAND_TOKEN": None}),
        ("token", right, {"DECKHAND_TOKEN": EXECUTOR_TOKEN}),
        ("certificate", ("--tls-ca", theirs.ca, *ours.client.flags()), {}),
        ("certificate", (*right, "--tls-name", "other.test"), {}),
    ]
    for word, flags, env in cases:
        ended = team.cli(agent, "list", *flags, env=env)
        assert ended.code != 0 and not ended.stdout
        assert ended.stderr.startswith("error:") and word in ended.stderr
    team.cli(agent, "list", *right).ok()


@pytest.mark.parametrize("wrong", ["token", "certificate"])
def test_a_replica_with_the_wrong_credentials_gets_no_terminal_and_says_why(
    team: Team, ours: Authority, theirs: Authority, wrong: str
):
    executor = team.executor(*ours.server.flags())
    env = {"DECKHAND_EXECUTOR_TOKEN": TOKENS["ci"]} if wrong == "token" else {}
    agent = team.agent("--executor-tls-ca", (ours if wrong == "token" else theirs).ca, env=env)
    run = agent.api.start()
    until(lambda: wrong in agent.process.stderr + agent.api.get(run).detail, "the cause to be reported")
    assert team.connect(executor.address, EXECUTOR_TOKEN, ours.trusted())("GetCapacity").open_sessions == 0
    assert team.model.requests == []


def own_flags(scratch: Scratch, service: str) -> list[str]:
    return ["--executor", f"unix:{scratch.root}/none.sock"] if service == "agent" else []


@both
@pytest.mark.parametrize("tokens", [None, "", "# nobody\n", "ci:tiny\n", "ci:\n"])
def test_no_service_starts_on_tcp_without_a_sound_token(scratch: Scratch, service: str, tokens: str | None):
    (scratch.work / "tokens").write_text(tokens or "")
    flags = [] if tokens is None else ["--token-file", "tokens"]
    ended = scratch.deckhand(
        "serve", service, "--listen", "127.0.0.1:0", *flags, *own_flags(scratch, service)
    )
    assert ended.code != 0
    assert "token" in ended.stderr
    assert "listening" not in ended.stderr and "tiny" not in ended.stderr


@both
def test_a_unix_socket_is_its_owner_s_alone_whatever_the_umask(scratch: Scratch, service: str):
    address = scratch.serve(service, *own_flags(scratch, service), umask=0).address
    assert stat.S_IMODE(Path(address.removeprefix("unix:")).stat().st_mode) == 0o600
