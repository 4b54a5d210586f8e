"""A team's quotas of runs and of dollars, and the queue that teams share."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import grpc
import pytest
from deckhand.v1 import agent_pb2
from deckhand.v1.agent_pb2 import RUN_STATE_QUEUED, RUN_STATE_RUNNING
from harness import until

from .api import refused
from .scripts import Gate
from .team import LEASE
from .tenancy import (
    BLOCK,
    BLUE_AND_RED,
    DOLLAR_A_CALL,
    MODEL,
    RISKY,
    listed,
    replace,
    run_until,
    start,
    task_of,
    team_table,
)

# Notes in the file `traffic` when the run comes and goes.
COUNTED = f"echo 1 >> traffic; {Gate.WAIT}; echo -1 >> traffic"
IN_ORDER = "echo $RUN >> order"


def blue_has(**quotas):
    return team_table("blue", **quotas) + team_table("red") + DOLLAR_A_CALL


def states(api, runs):
    return sorted(api.get(run).state for run in runs)


def assert_all_complete_two_at_a_time(tenancy, api, runs):
    for run in runs:
        api.expect(run)
    changes = [int(word) for word in tenancy.scratch.read("traffic").split()]
    assert (len(changes), max(accumulate(changes))) == (2 * len(runs), 2)


def test_runs_past_a_teams_quota_wait_and_hold_up_no_other_team(on_each_engine, gate):
    tenancy = on_each_engine
    replicas = [tenancy.serve(blue_has(max_runs=2)) for _ in range(2 if tenancy.database else 1)]
    callers = [tenancy.caller("blue-runner", replicas[n % len(replicas)]) for n in range(8)]
    with ThreadPoolExecutor(len(callers)) as threads:
        runs = list(threads.map(lambda api: start(api, COUNTED), callers))
    gate.reached(2)
    for replica in replicas:
        run_until("completed", tenancy.caller("red-runner", replica))
    assert states(callers[0], runs) == [RUN_STATE_QUEUED] * 6 + [RUN_STATE_RUNNING] * 2
    assert gate.arrivals == 2

    gate.open()
    assert_all_complete_two_at_a_time(tenancy, callers[0], runs)


def test_the_runs_of_a_killed_replica_keep_their_places_in_the_quota(replicated, gate):
    doomed = replicated.serve(blue_has(max_runs=2), lease=LEASE)
    runs = [start(replicated.caller("blue-runner"), COUNTED) for _ in range(4)]
    gate.reached(2)
    replicated.serve(blue_has(max_runs=2), lease=LEASE)
    doomed.process.kill()
    blue = replicated.caller("blue-runner")

    # Only a replica that has taken the run can finish a cancel.
    extra = start(blue, BLOCK)
    blue("CancelRun", run_id=runs[0])
    blue.expect(runs[0], "cancelled")
    gate.reached(3)
    run_until("completed", replicated.caller("red-runner"))
    assert [blue.get(run).state for run in runs[1:]] == [RUN_STATE_RUNNING] * 2 + [RUN_STATE_QUEUED]
    assert (gate.arrivals, blue.get(extra).state) == (3, RUN_STATE_QUEUED)

    gate.open()
    for run in runs[1:]:
        blue.expect(run)
    assert gate.arrivals == 4


def test_a_stopped_run_has_no_place_and_queues_for_one_until_the_quota_is_raised(on_each_engine, gate):
    tenancy = on_each_engine
    tenancy.serve(blue_has(max_runs=1))
    blue = tenancy.members("blue")
    waiting = run_until("awaiting_confirm", blue.runner, RISKY)
    start(blue.runner, Gate.WAIT)
    gate.reached()
    fork = blue.runner("ForkRun", run_id=waiting, at_step=0, settings={"confirm": "CONFIRM_DENY"}).run.run_id
    blue.approver("ResumeRun", run_id=waiting, decision="DECISION_APPROVE")
    run_until("completed", tenancy.caller("red-runner"))
    assert states(blue.viewer, [waiting, fork]) == [RUN_STATE_QUEUED] * 2

    replace(tenancy.access_file, blue_has(max_runs=2))
    blue.viewer.expect(waiting)
    blue.viewer.expect(fork)


def test_a_team_that_has_spent_its_dollars_stops_until_it_is_given_more(on_each_engine):
    tenancy = on_each_engine
    tenancy.serve(blue_has(max_monthly_cost=4.5))
    blue = tenancy.members("blue")
    first = run_until("completed", blue.runner)
    assert blue.viewer("GetCaller").monthly_cost == pytest.approx(2)

    run = blue.runner.expect(start(blue.runner, "echo 1", "echo 2", "echo 3", check="true"), "incomplete")
    assert (run.incomplete_reason, run.steps_used) == (agent_pb2.INCOMPLETE_REASON_MAX_TEAM_COST, 3)
    assert (run.grade, run.resumable) == (agent_pb2.GRADE_NOT_SCORED, True)
    assert len(tenancy.model.requests) == 5

    blue.admin("DeleteRuns", run_id=first)
    tenancy.agents[-1].process.kill()
    tenancy.serve(blue_has(max_monthly_cost=4.5))
    blue = tenancy.members("blue")
    assert blue.viewer("GetCaller").monthly_cost == pytest.approx(5)
    for ask in (start, lambda api: api("ForkRun", run_id=run.run_id)):
        with refused("QUOTA_EXCEEDED", "blue", "4.5"):
            ask(blue.runner)
    assert listed(blue.viewer) == [run.run_id]
    assert len(tenancy.model.requests) == 5
    run_until("completed", tenancy.caller("red-runner"))

    replace(tenancy.access_file, blue_has(max_monthly_cost=100))
    until(lambda: blue.viewer("GetCaller").max_monthly_cost == 100, "the quota to be raised")
    blue.runner("ResumeRun", run_id=run.run_id)
    assert blue.runner.expect(run.run_id).check_passed
    assert blue.viewer("GetCaller").monthly_cost == pytest.approx(7)


def test_a_batch_that_spends_its_teams_dollars_ends_with_its_figures_and_goes_on_later(tenancy, scratch):
    tenancy.serve(blue_has(max_monthly_cost=3.5))
    tasks = scratch.work / "tasks.jsonl"
    tasks.write_text(json.dumps({"id": "t", "task": task_of(), "check": "true"}))
    command = ("batch", tasks, "--model", MODEL, "--attempts", 4, "--concurrency", 1, "--json")
    cut = tenancy.deckhand("blue-runner", *command).ok().json
    assert len(cut["runs"]) == 2
    assert len([warning for warning in cut["warnings"] if "has spent its $3.5" in warning]) == 1

    replace(tenancy.access_file, blue_has(max_monthly_cost=100))
    until(
        lambda: tenancy.caller("blue-viewer")("GetCaller").max_monthly_cost == 100, "the quota to be raised"
    )
    whole = tenancy.deckhand("blue-runner", *command).ok().json
    assert (len(whole["runs"]), whole["summary"]["reused"]) == (4, 2)


def test_a_run_can_be_taken_over_though_its_team_has_no_place_and_no_dollars(tenancy):
    tenancy.serve(blue_has(max_runs=1, max_monthly_cost=2))
    blue = tenancy.members("blue")
    waiting = run_until("awaiting_confirm", blue.runner, RISKY)
    running = start(blue.runner, BLOCK)
    until(lambda: blue.viewer.get(running).steps_used, "the last dollar to be spent")
    keyboard = blue.approver("TakeOverRun", run_id=waiting)
    next(keyboard)
    until(lambda: blue.viewer.get(waiting).taken_over_by, "the keyboard")


def test_a_fork_is_charged_only_for_its_own_calls(on_each_engine):
    on_each_engine.serve(blue_has(max_monthly_cost=100))
    runner = on_each_engine.caller("blue-runner")
    run = run_until("completed", runner, "true")
    runner.expect(runner("ForkRun", run_id=run, at_step=1).run.run_id)
    assert runner("GetCaller").monthly_cost == pytest.approx(len(on_each_engine.model.requests)) == 5


def test_what_one_replica_spends_stops_a_run_on_another(replicated, gate):
    first, second = (replicated.serve(blue_has(max_monthly_cost=3)) for _ in range(2))
    runner = replicated.caller("blue-runner", first)
    run = start(runner, Gate.WAIT)
    gate.reached()
    run_until("completed", replicated.caller("blue-runner", second))
    gate.open()
    assert runner.expect(run, "incomplete").incomplete_reason == agent_pb2.INCOMPLETE_REASON_MAX_TEAM_COST
    assert (replicated.asked_by(first), replicated.asked_by(second)) == ([0], [0, 1])


def test_a_quota_of_dollars_alone_refuses_a_clients_price_and_a_model_with_none(tenancy):
    tenancy.serve(blue_has(max_monthly_cost=100))
    free = {"price": "input=0,output=0"}
    with refused("NOT_ALLOWED", "price"):
        start(tenancy.caller("blue-runner"), **free)
    with pytest.raises(grpc.RpcError, match="openai/unpriced"):
        start(tenancy.caller("blue-runner"), model="openai/unpriced")
    red = tenancy.caller("red-runner")
    assert red.expect(start(red, **free)).usage.cost_usd == 0


def serve_with_room_for(tenancy, runs, full):
    tenancy.executor(*["--max-sessions", runs] * (full == "pool"))
    tenancy.serve(BLUE_AND_RED, *["--max-runs", runs] * (full == "replica"))
    return tenancy.caller("blue-runner"), tenancy.caller("red-runner")


def order_served(tenancy, gate, queues):
    """Queues runs by name, opens the gate, and gives the order in which they ran."""
    runs = [(api, start(api, IN_ORDER, name=name)) for api, names in queues for name in names]
    gate.open()
    for api, run in runs:
        api.expect(run)
    return tenancy.scratch.read("order").split()


@pytest.mark.parametrize("full", ["replica", "pool"])
def test_a_team_that_queues_late_takes_turns_with_one_that_queued_many(tenancy, gate, full):
    blue, red = serve_with_room_for(tenancy, 1, full)
    start(blue, Gate.WAIT)
    gate.reached()
    order = order_served(tenancy, gate, [(blue, ["b1", "b2", "b3"]), (red, ["r1", "r2"])])
    assert order in (["r1", "b1", "r2", "b2", "b3"], ["b1", "r1", "b2", "r2", "b3"])


def test_the_team_with_the_fewest_runs_going_is_served_first(on_each_engine, gate):
    blue, red = serve_with_room_for(on_each_engine, 2, "replica")
    start(blue, BLOCK)
    start(blue, Gate.WAIT)
    gate.reached()
    order = order_served(on_each_engine, gate, [(blue, ["b1", "b2"]), (red, ["r1", "r2"])])
    assert order == ["r1", "r2", "b1", "b2"]


def test_one_teams_full_queue_refuses_no_other_team(on_each_engine):
    on_each_engine.serve(BLUE_AND_RED, "--max-runs", 1, "--max-queued", 1)
    blue, red = on_each_engine.caller("blue-runner"), on_each_engine.caller("red-runner")
    start(blue, BLOCK)
    for api in (blue, red):
        assert api.get(start(api)).state == RUN_STATE_QUEUED
        with refused("LIMIT_EXCEEDED", "queue"):
            start(api)
