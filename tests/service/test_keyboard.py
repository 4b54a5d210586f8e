"""A person takes a run's keyboard, through any replica, and hands it back."""

import json
import subprocess

import pytest
from deckhand.v1 import agent_pb2
from harness import until
from scripted_model import DONE

from .api import kinds, refused
from .people import Display, Person
from .scripts import Gate, Held, note, typing
from .team import LEASE, TOKENS


def told(team):
    """All that the model was sent in its last request."""
    return "\n".join(str(message["content"]) for message in team.model.requests[-1].body["messages"])


def await_ledger(team, *words):
    until(lambda: team.ledger() == list(words), f"the ledger to have {words}")


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_password_reaches_the_program_and_neither_the_model_nor_the_journal(team, sandbox):
    thinking = Held(DONE)
    team.script(typing("read -sp 'Password: ' word; echo \"has ${#word} letters\""), thinking)
    driver, other = team.agent(), team.agent()
    run_id = driver.api.start(sandbox=sandbox, workdir=str(team.scratch.work))
    thinking.reached()

    display = Display(other.api, run_id)
    person = Person(other.api, run_id, keys_through=driver.api).await_keyboard()
    assert driver.api.get(run_id).taken_over_by == "ci"
    display.await_screen("Password: ")
    for key in "correct-horse\r":
        person.type(key)
    display.await_screen("has 13 letters")
    thinking.release()
    assert not person.hand_back().taken_over_by

    driver.api.expect(run_id)
    assert "A person took over" in told(team) and "has 13 letters" in told(team)
    events = driver.api.events(run_id)
    assert kinds(events)[5:8] == ["taken_over", "handed_back", "note"]
    assert (events[5].taken_over.by, events[6].handed_back.typed) == ("ci", True)
    cast = b"".join(piece.data for piece in driver.api("ExportRun", run_id=run_id, format=3))
    assert b"has 13 letters" in cast
    dump = subprocess.check_output(["pg_dump", team.database], text=True)
    assert "has 13 letters" in dump
    logs = "".join(service.process.stderr for service in team.agents + team.executors)
    assert "horse" not in dump + logs + json.dumps([call.body for call in team.model.requests])


@pytest.mark.parametrize("send_batches", [False, True])
def test_a_batch_ends_after_the_command_that_is_running_which_is_left_to_run(team, gate, send_batches):
    team.script(typing(f"{Gate.WAIT}; {note('first')}", note("second")))
    api = team.agent().api
    run_id = api.start(send_batches=send_batches)
    gate.reached()

    person = Person(api, run_id).await_keyboard()
    gate.open()
    await_ledger(team, "first")
    person.type(note("person") + "\r")
    await_ledger(team, "first", "person")
    person.hand_back()

    api.expect(run_id)
    assert team.ledger() == ["first", "person"]
    cut = next(event.observation for event in api.events(run_id) if event.HasField("observation"))
    assert (cut.interruption, cut.unsent) == ("taken_over", 1)
    assert "The last command was not typed" in cut.text


def test_one_person_has_the_keyboard_until_their_stream_closes(team):
    thinking = Held(DONE)
    team.script(thinking)
    driver, other = team.agent(), team.agent()
    run_id = driver.api.start()
    thinking.reached()
    first = Person(driver.api, run_id).await_keyboard()

    ops = team.connect(other.address, TOKENS["ops"])
    with refused("TAKEN_OVER", "ci"):
        Person(ops, run_id)
    with refused("NOT_TAKEN_OVER"):
        ops("TypeKeys", run_id=run_id, take_over_id=first.id, sequence=1, keys="x")
    first.type("touch half-a-line")
    first.stream.cancel()
    until(lambda: not ops.get(run_id).taken_over_by, "the keyboard to be given up")
    with refused("NOT_TAKEN_OVER"):
        first.type("\r")

    second = Person(ops, run_id).await_keyboard()
    second.type(note("second") + "\r")
    await_ledger(team, "second")
    thinking.release()
    driver.api("HandBackRun", run_id=run_id)
    assert not any(standing.has_keyboard for standing in second.stream)
    driver.api.expect(run_id)


def test_a_run_that_awaits_approval_awaits_it_again_after_a_take_over(team):
    team.script(typing(f"rm -r build; {note('model')}"))
    api = team.agent().api
    run_id = api.start()
    before = api.expect(run_id, "awaiting_confirm")

    person = Person(api, run_id).await_keyboard()
    with refused("RUN_IS_ACTIVE"):
        api("ResumeRun", run_id=run_id, decision=agent_pb2.DECISION_APPROVE)
    person.type(f"{note('person')}; echo $((6*7))\r")
    await_ledger(team, "person")
    after = person.hand_back()
    assert (after.run_outcome, after.detail) == (before.run_outcome, before.detail)
    assert after.pending_commands == before.pending_commands
    assert len(team.model.requests) == 1

    api("ResumeRun", run_id=run_id, decision=agent_pb2.DECISION_APPROVE)
    api.expect(run_id)
    assert team.ledger() == ["person", "model"]
    assert "before your last batch was decided on" in told(team)
    assert "what it printed at that time" in told(team)


def test_what_a_person_changes_in_a_stopped_sandbox_is_in_its_diff(team):
    team.script(typing("true"), typing("true"))
    api = team.agent().api
    run_id = api.start(sandbox=True, workdir=str(team.scratch.work), max_steps=1)
    api.expect(run_id, "incomplete")
    display = Display(api, run_id)
    person = Person(api, run_id).await_keyboard()
    person.type("echo by hand > fix; echo $((6*7))\r")
    display.await_screen("42")
    assert person.hand_back().incomplete_reason == agent_pb2.INCOMPLETE_REASON_MAX_STEPS
    assert b"+by hand" in b"".join(piece.patch for piece in api("DiffRun", run_id=run_id))


def test_a_look_with_no_key_tells_the_model_nothing(team):
    thinking = Held(DONE)
    team.script(thinking)
    api = team.agent().api
    run_id = api.start()
    thinking.reached()
    person = Person(api, run_id).await_keyboard()
    thinking.release()
    person.hand_back()
    api.expect(run_id)
    assert "took over" not in told(team)
    ends = [event.handed_back for event in api.events(run_id) if event.HasField("handed_back")]
    assert [end.typed for end in ends] == [False]


def test_a_run_with_no_terminal_left_is_refused_and_left_as_it_was(team):
    team.script(typing("rm -r build"))
    api = team.agent().api
    completed = api.start(confirm=agent_pb2.CONFIRM_DENY)
    api.expect(completed)
    with refused("FAILED_PRECONDITION", "has ended"):
        list(api("TakeOverRun", run_id=completed))

    expired = api.start(grace_seconds=0)
    before = api.expect(expired, "awaiting_confirm")
    until(lambda: team.executors[0].open_sessions == 0, "the terminal to expire")
    with refused("FAILED_PRECONDITION", "the terminal is gone"):
        list(api("TakeOverRun", run_id=expired))
    assert api.expect(expired, "awaiting_confirm").pending_commands == before.pending_commands


def test_a_cancel_ends_a_take_over(team):
    thinking = Held(DONE)
    team.script(thinking)
    api = team.agent().api
    run_id = api.start(leave_running=True)
    thinking.reached()
    person = Person(api, run_id).await_keyboard()
    api("CancelRun", run_id=run_id)
    list(person.stream)
    with refused("NOT_TAKEN_OVER"):
        person.type("x")
    thinking.release()
    api("ResumeRun", run_id=run_id)
    api.expect(run_id)
    assert "A person took over" in told(team)
    actions = [record.action for record in api("ListAuditRecords", run_id=run_id).records]
    assert actions == ["resumed", "cancelled", "handed_back", "took_over", "started"]


def test_a_take_over_outlives_the_runs_driver_and_ends_with_the_persons_replica(team):
    thinking = Held(DONE)
    team.script(thinking)
    driver = team.agent(lease=LEASE)
    run_id = driver.api.start()
    thinking.reached()
    persons = team.agent("--max-runs", 1, lease=LEASE)
    # With its one permit in use, the person's replica cannot become the driver.
    persons.api.start("other")
    heir = team.agent(lease=LEASE)
    person = Person(persons.api, run_id).await_keyboard()

    driver.process.kill()
    until(lambda: "adopted the run" in heir.process.stderr, "the run to get another driver")
    person.type(note("person") + "\r")
    await_ledger(team, "person")
    assert heir.api.get(run_id).taken_over_by == "ci"

    persons.process.kill()
    thinking.release()
    heir.api.expect(run_id)
    assert "handed_back" in kinds(heir.api.events(run_id))


def test_a_fork_of_a_run_that_is_taken_over_goes_on_by_itself(team):
    thinking = Held(DONE)
    team.script(typing("true"), thinking)
    api = team.agent().api
    run_id = api.start()
    thinking.reached()
    person = Person(api, run_id).await_keyboard()
    thinking.release()
    api.expect(api("ForkRun", run_id=run_id).run.run_id)
    assert api.get(run_id).taken_over_by == "ci"
    person.hand_back()
    api.expect(run_id)
    page = b"".join(piece.data for piece in api("ExportRun", run_id=run_id, format=4))
    assert b"A person took over the terminal" in page
