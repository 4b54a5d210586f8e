"""A run outlives its replica, in the same shell, with nothing typed twice."""

import signal
from urllib.parse import urlsplit

import pytest
from deckhand.v1.agent_pb2 import RUN_OUTCOME_CANCELLED
from harness import until
from link import Link
from postgres import Postgres
from scripted_model import Request

from .api import kinds
from .scripts import Gate, Held, note, typing
from .team import LEASE, Service, Team

# A batch that is half typed while its shell is at the gate, and one more.
INTERRUPTED = (typing(note("a"), f"{note('b')}; {Gate.WAIT}", note("c")), typing(note("d")))


def test_60_runs_on_2_replicas_and_3_executors_complete_while_one_replica_is_killed(team: Team, gate: Gate):
    # The kill finds a third of the runs in a command, a third in a model call, and a third wherever they are.
    thinking = Held(typing(note("b"), note("c")))

    def second_turn(request: Request) -> str | dict:
        task = str(request.body["messages"])
        if "Do waiting" in task:
            return typing(f"{note('b')}; {Gate.WAIT}", note("c"))
        return thinking(request) if "Do thinking" in task else typing(note("b"), note("c"))

    rest = [{"text": typing(note(word)), "delay": [0, 0.3]} for word in "def"]
    team.script(typing(note("a")), second_turn, *rest)
    executors = [team.executor() for _ in range(3)]
    victim, survivor = (team.agent("--max-runs", 60, lease="4s") for _ in range(2))

    def start(kind: str) -> dict[str, str]:
        return {f"{kind}-{n}": (victim, survivor)[n % 2].api.start(f"{kind}-{n}") for n in range(20)}

    runs = start("waiting") | start("thinking")
    gate.reached(20)
    until(
        lambda: sum(call.turn == 1 for call in team.model.requests) >= 40,
        "40 runs to reach their second turn",
    )
    runs |= start("busy")
    until(lambda: "c" in team.ledger("busy-0"), "the busy runs to be under way")
    victim.process.kill()
    gate.open()
    thinking.release()

    for name, run in runs.items():
        assert survivor.api.expect(run).steps_used == 7
        assert team.ledger(name) == list("abcdef"), name
    assert team.asked_by(victim).count(0) > team.asked_by(victim).count(6), "the victim had no run in hand"
    assert {team.host_of(name) for name in runs} == {executor.name for executor in executors}


def test_a_takeover_asks_for_no_journaled_reply_again_and_loses_no_output(team: Team, gate: Gate):
    team.script(typing("echo before-$((6*7))", f"{Gate.WAIT}; echo unseen-$((6*7))"))
    first = team.agent(lease=LEASE)
    run = first.api.start()
    gate.reached()
    first.process.kill()
    gate.open()
    second = team.agent(lease=LEASE)

    second.api.expect(run)
    assert team.asked_by(second) == [1, 2]
    shown = team.model.requests[1].shown
    assert (shown.count("before-42"), shown.count("unseen-42")) == (1, 1)


@pytest.mark.parametrize("wakes", ["while the run goes on", "after it has completed"])
def test_a_replica_frozen_in_a_model_call_neither_writes_nor_types_when_it_wakes(
    team: Team, gate: Gate, wakes: str
):
    stale = Held(typing(note("stale")))
    team.script(typing(note("a")), stale)
    sleeper = team.agent(lease=LEASE)
    run = sleeper.api.start(keep=True)
    stale.reached()
    sleeper.process.signal(signal.SIGSTOP)
    stale.release()
    team.script(typing(note("a")), typing(f"{note('b')}; {Gate.WAIT}", note("c")))
    heir = team.agent(lease=LEASE)
    gate.reached()
    if wakes == "after it has completed":
        gate.open()
        heir.api.expect(run)

    sleeper.process.signal(signal.SIGCONT)
    gives_up(sleeper, run)
    gate.open()

    assert sleeper.api.expect(run).steps_used == 4
    assert "stale" not in str(heir.api.events(run))
    assert team.ledger() == list("abc")
    assert team.executors[0].open_sessions == 1


def test_a_replica_frozen_in_a_batch_types_none_of_the_rest_when_it_wakes(team: Team, gate: Gate):
    last = Held(typing(note("d")))
    team.script(INTERRUPTED[0], last)
    sleeper = team.agent(lease=LEASE)
    run = sleeper.api.start()
    gate.reached()
    sleeper.process.signal(signal.SIGSTOP)
    gate.open()
    heir = team.agent(lease=LEASE)
    last.reached()

    sleeper.process.signal(signal.SIGCONT)
    gives_up(sleeper, run)
    last.release()

    heir.api.expect(run)
    assert team.ledger() == list("abcd")
    assert team.asked_by(sleeper) == [0]
    heir.process.kill()
    sleeper.api.expect(sleeper.api.start("next"))


def test_a_replica_cut_off_from_the_database_loses_its_run_and_does_no_harm_on_its_return(
    team: Team, gate: Gate
):
    last = Held(typing(note("d")))
    team.script(INTERRUPTED[0], last)
    with Link(urlsplit(team.database).port) as link:
        isolated = team.agent(lease=LEASE, database=link.url(team.database))
        run = isolated.api.start()
        gate.reached()
        link.stall()
        gate.open()
        heir = team.agent(lease=LEASE)
        last.reached()
        link.heal()
        gives_up(isolated, run)
        last.release()

        assert isolated.api.expect(run) == heir.api.get(run)
        assert kinds(heir.api.events(run)).count("observation") == 4
        assert team.ledger() == list("abcd")


def test_a_live_replica_keeps_a_run_whose_command_outlasts_the_lease(team: Team, gate: Gate):
    team.script(typing(f"{Gate.WAIT}; sleep 5"))
    holder = team.agent(lease=LEASE)
    run = holder.api.start()
    gate.reached()
    idle = team.agent(lease=LEASE)
    gate.open()
    idle.api.expect(run)
    assert team.asked_by(idle) == []


@pytest.mark.parametrize("during", ["a command", "a model call"])
def test_sigterm_hands_a_run_over_without_waiting_for_its_lease_or_its_step(
    team: Team, gate: Gate, during: str
):
    thinking = Held(typing(note("stale")))
    team.script(*(INTERRUPTED if during == "a command" else [thinking]))
    leaver = team.agent()
    run = leaver.api.start()
    (gate if during == "a command" else thinking).reached()
    team.script(*INTERRUPTED)
    heir = team.agent()

    leaver.process.signal(signal.SIGTERM)
    leaver.process.wait().ok()
    thinking.release()
    gate.open()

    heir.api.expect(run)
    assert team.ledger() == list("abcd")
    assert "incomplete" not in kinds(heir.api.events(run))


def test_a_cancel_that_finds_its_run_s_replica_dead_still_stops_the_run(team: Team, gate: Gate):
    team.script(*INTERRUPTED)
    first = team.agent(lease=LEASE)
    run = first.api.start()
    gate.reached()
    second = team.agent(lease=LEASE)
    first.process.kill()
    second.api("CancelRun", run_id=run)
    second.api.expect(run, "cancelled")
    assert team.ledger() == list("ab")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_command_line_follows_its_run_through_a_restart_of_the_service(
    team: Team, gate: Gate, ending: int
):
    team.script(*INTERRUPTED)
    first = team.agent(lease=LEASE)
    client = team.start_cli(first, "run", "Go.", "--env", "RUN=run", "--json")
    gate.reached()
    first.process.signal(ending)
    first.process.wait()
    team.agent(lease=LEASE, listen=first.address)
    gate.open()
    client.wait().expect("completed")
    assert team.ledger() == list("abcd")


def gives_up(replica: Service, run: str) -> None:
    """Waits for a replica to log that the run is no longer its own."""

    def logged() -> bool:
        return any(
            run in line and "another driver has the run" in line
            for line in replica.process.stderr.splitlines()
        )

    until(logged, "the old replica to give the run up")


def test_a_run_that_no_replica_can_read_holds_up_no_other_and_can_be_cancelled(
    team: Team, postgres: Postgres, gate: Gate
):
    team.script(typing(Gate.WAIT))
    victim = team.agent()
    damaged, sound = victim.api.start("damaged"), victim.api.start("sound")
    gate.reached(2)
    postgres.query(f"UPDATE events SET body = '{{' WHERE run_id = '{damaged}' AND seq = 4", team.database)
    victim.process.signal(signal.SIGTERM)
    victim.process.wait().ok()

    api = team.agent().api
    gate.open()
    api.expect(sound)
    assert not api.get(damaged).run_outcome
    api("CancelRun", run_id=damaged)
    until(lambda: api.get(damaged).run_outcome == RUN_OUTCOME_CANCELLED, "the run to be cancelled")
    assert api("DeleteRuns", run_id=damaged).deleted == 1
