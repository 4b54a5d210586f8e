"""Any replica serves any run."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from deckhand.v1 import agent_pb2
from harness import is_alive, until

from .api import kinds, refused
from .scripts import Gate, note, typing
from .team import TOKENS, Team

SETTINGS = {"model": "openai/scripted", "env": ["RUN=run"]}


def test_a_replica_streams_the_events_and_terminal_of_a_run_that_another_drives(team: Team, gate: Gate):
    team.script(typing("echo early-$((6*7))", Gate.WAIT), typing("echo late-$((6*7))"))
    driver = team.agent()
    run = driver.api.start()
    gate.reached()
    other = team.agent()
    assert other.api.get(run).state == agent_pb2.RUN_STATE_RUNNING
    events, terminal = other.api("WatchRun", run_id=run), other.api("WatchTerminal", run_id=run)
    seen, raw = [next(events).event], b""
    while b"early-42" not in raw:
        raw += next(terminal).frame.data

    gate.open()
    seen += [piece.event for piece in events]
    raw += b"".join(piece.frame.data for piece in terminal)

    assert seen == driver.api.events(run)
    assert kinds(seen)[-1] == "completed"
    assert other.api.events(run, seen[2].cursor) == seen[3:]
    assert (raw.count(b"early-42"), raw.count(b"late-42")) == (1, 1)
    assert team.asked_by(other) == []


@pytest.mark.parametrize("asked", ["the driver", "another replica"])
def test_each_version_of_a_watched_trajectory_is_what_an_export_gives(team: Team, gate: Gate, asked: str):
    # The first reply alone takes several pieces.
    team.script({"text": typing(Gate.WAIT), "message": {"reasoning_content": "x" * 600_000}}, typing("true"))
    driver = team.agent()
    run = driver.api.start(context_window=10_000_000)
    gate.reached()
    api = (driver if asked == "the driver" else team.agent()).api
    pieces = api("WatchTrajectory", run_id=run)

    def versions():
        version = b""
        for piece in pieces:
            version += piece.data
            if piece.is_last:
                yield version
                version = b""

    def export():
        return b"".join(piece.data for piece in api("ExportRun", run_id=run))

    # The latest step has no observation yet, and must get it in a later version.
    assert next(versions()) == export()
    gate.open()
    *_, last = versions()
    assert last == export()
    assert json.loads(last)["extra"]["run_outcome"] == "completed"


def test_every_replica_gives_the_same_list_and_export_and_sees_a_deletion(team: Team):
    first, second = team.agent(), team.agent()
    run = first.api.expect(first.api.start())
    assert list(second.api("ListRuns").runs) == [run]
    exports = [team.cli(agent, "export", run.run_id).ok().json for agent in (first, second)]
    assert exports[0] == exports[1]
    assert exports[0]["extra"]["run_outcome"] == "completed"

    assert second.api("DeleteRuns", run_id=run.run_id).deleted == 1
    with refused("RUN_NOT_FOUND"):
        first.api.get(run.run_id)


def test_a_cancel_sent_to_another_replica_interrupts_the_command(team: Team, gate: Gate):
    team.script(typing(Gate.WAIT, note("never")))
    driver = team.agent()
    run = driver.api.start()
    gate.reached()
    team.agent().api("CancelRun", run_id=run)
    stopped = driver.api.expect(run, "cancelled")

    def screen() -> str:
        ask = ("tmux", "-S", stopped.tmux_socket, "capture-pane", "-p")
        return team.scratch.spawn(*ask).wait().ok().stdout

    until(lambda: "^C" in screen(), "Ctrl-C to be pressed")
    assert team.ledger() == []


def test_a_cancel_sent_to_another_replica_kills_the_check(team: Team, gate: Gate):
    driver = team.agent()
    run = driver.api.start(check=f"echo $$ > check; {Gate.WAIT}")
    gate.reached()
    other = team.agent()
    assert other.api("CancelRun", run_id=run).run.run_outcome == agent_pb2.RUN_OUTCOME_CANCELLED
    assert not driver.api.expect(run, "cancelled").HasField("check_passed")
    until(lambda: not is_alive(int(team.scratch.read("check"))), "the check to be killed")

    gate.open()
    other.api("ResumeRun", run_id=run)
    assert other.api.expect(run).check_passed and gate.arrivals == 2


def test_one_request_id_sent_to_two_replicas_at_once_starts_one_run(team: Team):
    team.script(typing(note("a")))
    agents = [team.agent(), team.agent()]
    request = {"request_id": "once", "task": "Go.", "settings": SETTINGS}
    with ThreadPoolExecutor(8) as threads:
        (run,) = set(threads.map(lambda agent: agent.api("StartRun", **request).run.run_id, agents * 4))
    agents[1].api.expect(run)
    assert len(agents[0].api("ListRuns").runs) == 1
    assert team.ledger() == ["a"]


def test_an_approval_sent_to_two_replicas_at_once_types_the_batch_once(team: Team):
    team.script(typing(note("a")))
    agents = [team.agent(), team.agent()]
    run = agents[0].api.start(confirm=agent_pb2.CONFIRM_ALWAYS)
    agents[0].api.expect(run, "awaiting_confirm")
    approvals = [team.start_cli(agent, "approve", run, "--json") for agent in agents * 2]
    assert 0 in [approval.wait().code for approval in approvals]
    agents[1].api.expect(run)
    assert kinds(agents[1].api.events(run)).count("decided") == 1
    assert team.ledger() == ["a"]


def test_the_journal_names_who_started_approved_and_cancelled(team: Team, gate: Gate):
    team.script(typing(Gate.WAIT))
    agents = [team.agent(), team.agent()]
    ci, ops, qa = (team.connect(agents[n % 2].address, token) for n, token in enumerate(TOKENS.values()))
    run = ci.start(confirm=agent_pb2.CONFIRM_ALWAYS)
    ci.expect(run, "awaiting_confirm")
    ops("ResumeRun", run_id=run, decision=agent_pb2.DECISION_APPROVE)
    gate.reached()
    qa("CancelRun", run_id=run)

    assert ci.expect(run, "cancelled").started_by == "ci"
    events = ci.events(run)
    names = {
        kind: getattr(getattr(event, kind), "by", "")
        for kind, event in zip(kinds(events), events, strict=True)
    }
    assert (names["started"], names["decided"], names["cancelled"]) == ("ci", "ops", "qa")


def test_replicas_that_start_together_on_an_empty_database_all_serve(team: Team):
    executor = team.executor()
    flags = ("--database-url", team.database, "--executor", executor.address)
    sockets = [f"unix:{team.scratch.root}/{n}.sock" for n in range(4)]
    options = {"env": {"DECKHAND_STATE": None}}
    replicas = [
        team.scratch.spawn("deckhand-agent", "serve", "--listen", at, *flags, **options) for at in sockets
    ]
    for replica in replicas:
        assert team.connect(replica.address, None).status_of("ListRuns") == "OK"
