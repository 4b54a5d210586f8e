"""A service with an access file: the caller, the audit log, a team's quota, and a take-over."""

import contextlib

import grpc
import pytest
from harness import until
from scripted_model import DONE, reply

from deckhand import Budgets, Caller, Client, DeckhandError, Task
from deckhand.v1 import agent_pb2, agent_pb2_grpc

from .scripts import HELD

MODEL = "openai/scripted"
TOKENS = {name: name * 8 for name in ("ci", "ops", "qa")}
ACCESS = """
[teams.blue]
max_runs = 3
runners = ["ci"]
admins = ["ops"]

[teams.green]
max_monthly_cost = 0.000001
runners = ["qa"]

[ceilings]
max_steps = 7

[prices]
"openai/scripted" = "input=1,output=1"
"""


def serve(scratch, *script):
    (scratch.root / "access.toml").write_text(ACCESS)
    (scratch.root / "tokens").write_text("".join(f"{name}:{token}\n" for name, token in TOKENS.items()))
    flags = ["--access", scratch.root / "access.toml", "--token-file", scratch.root / "tokens"]
    flags += ["--executor", scratch.serve("executor").address]
    flags += ["--endpoint", f"openai={scratch.model(*script).url}"]
    return scratch.serve("agent", *flags, listen="127.0.0.1:0").address


def test_a_caller_learns_its_team_and_limits_and_its_runs_have_them(scratch):
    with Client(serve(scratch, DONE), token=TOKENS["ci"]) as ci:
        assert ci.caller() == Caller(
            name="ci",
            team="blue",
            role="runner",
            ceilings=Budgets(max_steps=7),
            max_runs=3,
            max_monthly_cost=None,
            monthly_cost=0,
            local=False,
        )
        result = ci.start("Finish.", model=MODEL, max_cost=2).wait()
    assert (result.team, result.budgets.max_steps, result.budgets.max_cost) == ("blue", 7, 2)
    assert (result.budgets.max_total_tokens, result.taken_over_by) == (None, None)


def test_a_local_caller_is_an_admin_of_no_team(scratch):
    with Client() as client:
        caller = client.caller()
    assert (caller.name, caller.team, caller.role, caller.local) == ("local", None, "admin", True)


def test_an_admin_reads_the_audit_log_of_a_deleted_run(scratch):
    address = serve(scratch, DONE)
    with Client(address, token=TOKENS["ci"]) as ci, Client(address, token=TOKENS["ops"]) as ops:
        first, second = (ci.start("Finish.", model=MODEL).wait().run_id for _ in range(2))
        ops.get(first).delete()

        def logged(*run_id, **options):
            return [(each.by, each.action, each.run_id) for each in ops.audit_records(*run_id, **options)]

        deletion = ("ops", "deleted", first)
        assert logged(page_size=1) == [deletion, ("ci", "started", second), ("ci", "started", first)]
        assert logged(first) == [deletion, ("ci", "started", first)]
        assert logged(by="ops") == [deletion]
        with pytest.raises(DeckhandError) as refusal:
            next(ci.audit_records())
    assert (refusal.value.code, refusal.value.reason) == ("PERMISSION_DENIED", "NOT_ALLOWED")


def test_a_teams_batches_are_listed_newest_first(scratch):
    address = serve(scratch, DONE)
    with Client(address, token=TOKENS["ci"]) as ci, Client(address, token=TOKENS["qa"]) as qa:
        ci.batch([Task("a", "Finish.")], name="old", model=MODEL)
        new = ci.batch([Task("a", "Finish.")], name="new", model=MODEL, attempts=2)
        listed = list(ci.batches(page_size=1))
        assert list(qa.batches()) == []
    assert [(batch.name, batch.attempts) for batch in listed] == [("new", 2), ("old", 1)]
    assert (listed[0].batch_id, listed[0].model, listed[0].opened_by) == (new.report.batch_id, MODEL, "ci")


def test_a_spent_quota_cuts_a_batch_short_unscored_and_refuses_a_start(scratch):
    with Client(serve(scratch, DONE), token=TOKENS["qa"]) as qa:
        batch = qa.batch([Task("a", "Finish.", check="true")], name="suite", model=MODEL)
        (result,) = qa.runs()
        assert (batch.capped, result.incomplete_reason, result.grade) == (1, "max_team_cost", "not_scored")
        assert qa.caller().monthly_cost == pytest.approx(result.cost_usd, abs=1e-6)
        with pytest.raises(DeckhandError) as refusal:
            qa.start("Finish.", model=MODEL)
    assert (refusal.value.code, refusal.value.reason) == ("RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED")


@contextlib.contextmanager
def taken_over(address, token, run_id):
    with grpc.insecure_channel(address) as channel:
        request = agent_pb2.TakeOverRunRequest(run_id=run_id)
        metadata = [("authorization", f"Bearer {token}")]
        states = agent_pb2_grpc.AgentServiceStub(channel).TakeOverRun(request, metadata=metadata)
        next(state for state in states if state.has_keyboard)
        yield
        states.cancel()


def test_a_take_over_shows_in_the_result_and_the_events(scratch):
    address = serve(scratch, reply((f"{HELD}\n", 300)), DONE)
    with Client(address, token=TOKENS["ci"]) as ci:
        run = ci.start("Hold.", model=MODEL, workdir=scratch.work)
        until((scratch.work / "held").exists, "the command to start")
        with taken_over(address, TOKENS["ops"], run.id):
            result = run.result()
            assert (result.taken_over_by, result.terminal_open) == ("ops", True)
            (scratch.work / "go").touch()
        events = [event for event in run.events() if event.kind in ("taken_over", "handed_back")]
    assert [(event.kind, event.body.by) for event in events] == [
        ("taken_over", "ops"),
        ("handed_back", "ops"),
    ]
    assert events[0].active_seconds > 0
