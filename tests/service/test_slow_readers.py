"""A client that reads slowly, or not at all, holds up no run."""

import signal

from harness import until

from .scripts import Gate, typing
from .team import TOKENS, Team

# With these the client's end buffers next to nothing, so the service feels every pause.
NARROW = {"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}
STEPS = 8


def test_a_run_completes_while_its_streams_are_not_read_and_the_readers_lose_no_event(team: Team, gate: Gate):
    # In all, several times what the service buffers for a stream.
    flood = typing("seq 1 40000")
    team.script(typing(Gate.WAIT), *[flood] * STEPS)
    agent = team.agent()
    run = agent.api.start(output_limit=1 << 20, context_window=10_000_000)
    gate.reached()
    readers = [team.connect(replica.address, TOKENS["qa"], **NARROW) for replica in (agent, team.agent())]
    streams = [reader("WatchRun", run_id=run) for reader in readers]
    terminals = [reader("WatchTerminal", run_id=run) for reader in readers]
    seen = [[next(stream).event] for stream in streams]
    assert all(next(terminal).frame.data for terminal in terminals)
    frozen = team.start_cli(agent, "watch", run, "--terminal")
    until(lambda: frozen.stdout, "the watcher to attach")
    frozen.signal(signal.SIGSTOP)

    gate.open()
    assert agent.api.expect(run).steps_used == STEPS + 3

    events = agent.api.events(run)
    assert sum(event.ByteSize() for event in events) > 1_500_000
    for first, stream in zip(seen, streams, strict=True):
        assert first + [piece.event for piece in stream] == events
    for terminal in terminals:
        offsets = [piece.frame.offset for piece in terminal]
        assert offsets and offsets == sorted(set(offsets))


def test_stalled_streams_use_up_no_connections_to_the_database(team: Team):
    team.script(*[{"text": typing(), "message": {"reasoning_content": "x" * 300_000}}] * 4)
    agent = team.agent()
    big = agent.api.expect(agent.api.start(context_window=10_000_000)).run_id
    assert sum(event.ByteSize() for event in agent.api.events(big)) > 1_000_000
    # More readers than a replica has connections.
    streams = [team.connect(agent.address, TOKENS["qa"], **NARROW)("WatchRun", run_id=big) for _ in range(16)]
    assert all(next(stream).event.cursor == 1 for stream in streams)

    team.script()
    agent.api.expect(agent.api.start())
    agent.process.signal(signal.SIGTERM)
    agent.process.wait().ok()


def test_a_run_goes_on_when_the_client_that_started_it_is_killed(team: Team, gate: Gate):
    team.script(typing(Gate.WAIT))
    agent = team.agent()
    client = team.start_cli(agent, "run", "Go.")
    gate.reached()
    client.kill()
    gate.open()
    agent.api.expect(agent.api("ListRuns").runs[0].run_id)
