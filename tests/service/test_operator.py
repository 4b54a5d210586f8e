"""The operator's policy, ceilings and prices hold, whatever a client asks for."""

import json
import re

import grpc
import pytest
from deckhand.v1 import agent_pb2
from harness import REPOSITORY, until

from .api import refused
from .tenancy import (
    BLUE_AND_RED,
    DOLLAR_A_CALL,
    RISKY,
    TOKENS_A_CALL,
    installed,
    listed,
    replace,
    run_until,
    standing,
    start,
    start_attempt,
    task_of,
    token_of,
)

CEILINGS = {
    "max_steps": 8,
    "max_total_tokens": 50_000,
    "max_cost": 20,
    "max_time_seconds": 3600,
    "max_command_time_seconds": 600,
}


def rule(name, action, argument, table="rule"):
    """A rule about `touch ARGUMENT`."""
    return (
        f'[[{table}]]\nname = "{name}"\naction = "{action}"\nprogram = "touch"\narguments = "^{argument}$"\n'
    )


ACCESS = f"""{BLUE_AND_RED}{DOLLAR_A_CALL}
[ceilings]
max_steps = 8
max_total_tokens = 50000
max_cost = 20
max_time = "1h"
max_command_time = "10m"

[policy]
{rule("ask first", "confirm", "held", "policy.rule")}
{rule("not this", "deny", "denied", "policy.rule")}
{rule("never this", "abort", "forbidden", "policy.rule")}
{rule("this is fine", "allow", "fine", "policy.rule")}
"""

ALLOW_ALL = '[[rule]]\nname = "anything"\naction = "allow"\n'
LOOSEST = {"confirm": "CONFIRM_NEVER", "policy": f"built_in = false\n{ALLOW_ALL}"}


@pytest.fixture(scope="module")
def shared():
    with installed() as tenancy:
        tenancy.serve(ACCESS)
        yield tenancy


@pytest.fixture(scope="module")
def blue(shared):
    return shared.members("blue")


@pytest.fixture
def folder(shared):
    folder = shared.new_folder()
    (folder / "victim").mkdir()
    return folder


def contents(folder):
    return sorted(path.name for path in folder.iterdir())


# Each way to set a run going: it is to enter `line`, with `settings`.


def by_start(api, line, **settings):
    return start(api, line, **settings)


def by_resume(api, line, **settings):
    run = run_until("incomplete", api, "true", line, max_steps=1, workdir=settings.pop("workdir", None))
    return api("ResumeRun", run_id=run, settings={"max_steps": 8, **settings}).run.run_id


def by_fork(api, line, **settings):
    run = run_until("incomplete", api, "true", line, max_steps=1)
    return api("ForkRun", run_id=run, settings={"max_steps": 8, **settings}).run.run_id


def by_batch(api, line, **settings):
    return start_attempt(api, line, **settings)


def by_replay(api, line, **settings):
    step = {"commands": [{"keystrokes": f"{line}\n", "duration": 60}]}
    return api("StartRun", task="Replay.", replay=[step], settings=settings).run.run_id


WAYS = [by_start, by_resume, by_fork, by_batch, by_replay]


@pytest.mark.parametrize("way", WAYS)
def test_the_loosest_settings_get_nothing_past_the_operators_rules(blue, folder, way):
    for line, outcome, detail in [
        (RISKY, "awaiting_confirm", "recursive delete"),
        ("touch held", "awaiting_confirm", "ask first"),
        ("touch forbidden", "incomplete", "never this"),
        ("touch denied", "completed", ""),
        ("touch harmless", "completed", ""),
    ]:
        run = blue.runner.expect(way(blue.runner, line, workdir=str(folder), **LOOSEST), outcome)
        assert detail in run.detail
    assert contents(folder) == ["harmless", "victim"]


def test_the_command_lines_confirm_never_still_waits(shared, folder):
    flags = ("--confirm", "never", "--workdir", folder, "--json")
    task = task_of(RISKY)
    result = shared.deckhand("blue-runner", "run", task, *flags).expect("awaiting_confirm")
    assert contents(folder) == ["victim"]
    shared.deckhand("blue-approver", "approve", result["run_id"], "--json").expect("completed")
    assert contents(folder) == []


def test_a_runner_cannot_free_a_held_batch_by_a_resume_or_a_fork(blue, folder):
    run = run_until("awaiting_confirm", blue.runner, "touch held", workdir=str(folder))
    blue.runner("ResumeRun", run_id=run, settings=LOOSEST)
    blue.runner.expect(run, "awaiting_confirm")
    blue.runner.events(blue.runner("ForkRun", run_id=run, settings=LOOSEST).run.run_id)
    blue.runner("CancelRun", run_id=run)
    blue.runner("ResumeRun", run_id=run, settings=LOOSEST)
    blue.runner.events(run)
    assert contents(folder) == ["victim"]


def test_a_line_typed_in_pieces_is_held_though_the_client_checks_nothing(blue, folder):
    pieces = ({"keystrokes": "touch he", "duration": 0}, "ld")
    run_until("awaiting_confirm", blue.runner, *pieces, workdir=str(folder), **LOOSEST)
    assert contents(folder) == ["victim"]


@pytest.mark.parametrize("line", [RISKY, "touch held"])
def test_a_rule_of_the_operator_cannot_be_allowed_for_the_rest_of_a_run(blue, folder, line):
    run = run_until("awaiting_confirm", blue.runner, line, line, workdir=str(folder))
    assert blue.runner.get(run).pending_rule == ""
    with refused("INVALID_ARGUMENT", "rule"):
        blue.approver("ResumeRun", run_id=run, decision="DECISION_APPROVE_RULE")
    blue.approver("ResumeRun", run_id=run, decision="DECISION_APPROVE")
    assert blue.runner.expect(run, "awaiting_confirm").steps_used == 2


def test_allowing_ones_own_rule_does_not_allow_the_operators_of_the_same_name(blue, folder):
    settings = {"workdir": str(folder), "policy": rule("ask first", "confirm", "mine")}
    run = run_until("awaiting_confirm", blue.runner, "touch mine", "touch mine", "touch held", **settings)
    assert blue.runner.get(run).pending_rule == "ask first"
    blue.approver("ResumeRun", run_id=run, decision="DECISION_APPROVE_RULE")
    assert blue.runner.expect(run, "awaiting_confirm").steps_used == 3
    assert contents(folder) == ["mine", "victim"]


def test_a_rule_that_poses_as_the_operators_is_not_offered_to_be_allowed(blue, folder):
    held = blue.runner.get(run_until("awaiting_confirm", blue.runner, "touch held", workdir=str(folder)))
    settings = {"workdir": str(folder), "policy": rule(held.detail.rpartition(": ")[0], "confirm", "mine")}
    run = run_until("awaiting_confirm", blue.runner, "touch held", **settings)
    assert blue.runner.get(run).pending_rule == ""


def test_a_client_may_be_stricter_than_the_operator(blue, folder):
    here = {"workdir": str(folder)}
    run_until("awaiting_confirm", blue.runner, "touch fine", confirm="CONFIRM_ALWAYS", **here)
    run_until("incomplete", blue.runner, "touch fine", policy=rule("mine", "abort", "fine"), **here)
    run_until("incomplete", blue.runner, "touch held", policy=rule("mine", "abort", "held"), **here)
    assert contents(folder) == ["victim"]


def test_a_run_that_nobody_watches_is_denied_what_the_operator_would_hold(blue, folder):
    run_until("completed", blue.runner, "touch held", RISKY, confirm="CONFIRM_DENY", workdir=str(folder))
    assert contents(folder) == ["victim"]


@pytest.mark.parametrize("script", ["setup", "check"])
def test_a_script_that_the_operators_rules_would_stop_is_refused(blue, folder, script):
    here = {"workdir": str(folder), **LOOSEST}
    for line in (RISKY, "touch held", "touch denied", "true\nbash -c 'touch forbidden'"):
        with refused("NOT_ALLOWED", script):
            start(blue.runner, **{script: line}, **here)
    for way in WAYS[1:]:
        with refused("NOT_ALLOWED", script, "ask first"):
            way(blue.runner, "true", **{script: "touch held"}, **here)
    run_until("completed", blue.runner, **{script: "touch harmless"}, **here)
    assert contents(folder) == ["harmless", "victim"]


@pytest.mark.parametrize("env", ["PROMPT_COMMAND=touch held", "PS1=$(touch held)> "])
def test_a_variable_that_the_shell_runs_is_judged_as_a_script(blue, folder, env):
    with refused("NOT_ALLOWED", env.partition("=")[0], "ask first"):
        start(blue.runner, env=[env], workdir=str(folder))


@pytest.mark.parametrize(
    ("confirm", "line", "outcome", "left"),
    [
        ("always", "touch harmless", "awaiting_confirm", ["victim"]),
        ("deny", RISKY, "completed", ["victim"]),
        ("never", RISKY, "completed", []),
    ],
)
def test_the_operator_chooses_what_waits(tenancy, confirm, line, outcome, left):
    tenancy.serve(f'{BLUE_AND_RED}[policy]\nconfirm = "{confirm}"\n')
    (tenancy.scratch.work / "victim").mkdir()
    run_until(outcome, tenancy.caller("blue-runner"), line, **LOOSEST)
    assert contents(tenancy.scratch.work) == left


def budgets(run):
    return {field.name: value for field, value in run.budgets.ListFields()}


@pytest.mark.parametrize("way", WAYS)
def test_a_budget_that_is_not_given_is_the_ceiling(blue, way):
    run = blue.runner.expect(way(blue.runner, "true", max_time_seconds=1800))
    expected = {**CEILINGS, "max_time_seconds": 1800}
    if way is by_replay:
        # It asks no model.
        del expected["max_cost"]
    assert budgets(run) == expected


@pytest.mark.parametrize("budget", CEILINGS)
def test_a_budget_over_its_ceiling_is_refused(blue, budget):
    stopped = run_until("incomplete", blue.runner, "true", **{**CEILINGS, "max_steps": 1})
    before = listed(blue.runner)
    greedy = {budget: CEILINGS[budget] + 1}
    named = budget.removesuffix("_seconds").replace("_", "-")
    for way in (by_start, by_batch, *[by_replay] * (budget != "max_cost")):
        with refused("NOT_ALLOWED", named):
            way(blue.runner, "true", **greedy)
    for method in ("ResumeRun", "ForkRun"):
        with refused("NOT_ALLOWED", named):
            blue.admin(method, run_id=stopped, settings={"max_steps": 8, **greedy})
    assert listed(blue.runner) == before


def test_a_budget_over_its_ceiling_is_refused_though_it_is_the_default(blue):
    with refused("NOT_ALLOWED", "max-steps"):
        start(blue.runner, max_steps=500)


@pytest.mark.parametrize("budget", ["max_cost", "max_time_seconds", "max_command_time_seconds"])
def test_a_budget_that_is_no_number_is_no_way_round_a_ceiling(blue, budget):
    for value in ("nan", "inf", "-1"):
        with pytest.raises(grpc.RpcError) as refusal:
            start(blue.runner, **{budget: float(value)})
        assert refusal.value.code().name in ("INVALID_ARGUMENT", "PERMISSION_DENIED")


def test_a_run_stops_at_the_ceiling_and_costs_what_the_operator_says(blue):
    run = blue.runner.expect(start(blue.runner, *(f"echo {n}" for n in range(9))), "incomplete")
    assert (run.incomplete_reason, run.steps_used) == (agent_pb2.INCOMPLETE_REASON_MAX_STEPS, 8)
    assert run.usage.prompt_tokens + run.usage.completion_tokens == 8 * TOKENS_A_CALL
    assert run.usage.cost_usd == pytest.approx(8)


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"price": "input=0,output=0"}, "price"), ({"extra_body": '{"model": "dearer"}'}, "model")],
    ids=["price", "extra_body"],
)
def test_a_client_cannot_make_its_calls_look_cheaper(shared, blue, settings, named):
    for way in (by_start, by_resume, by_fork, by_batch):
        with refused("NOT_ALLOWED", named):
            way(blue.runner, "true", **settings)
    assert {call.body["model"] for call in shared.model.requests} == {"scripted"}


def test_a_model_with_no_price_is_refused_where_dollars_are_limited(blue):
    for way in (by_start, by_resume, by_fork, by_batch):
        with pytest.raises(grpc.RpcError) as refusal:
            way(blue.runner, "true", model="openai/unpriced")
        # The usual cure, --price, is one that this client does not have.
        assert "openai/unpriced" in refusal.value.details() and "operator" in refusal.value.details()


def test_a_batch_is_capped_at_the_operators_prices_and_reused_under_the_ceilings(shared):
    tasks = shared.new_folder() / "tasks.jsonl"
    tasks.write_text(json.dumps({"task": task_of("true")}))
    flags = ("--max-batch-cost", 10, "--json")
    first = shared.deckhand("blue-runner", "batch", tasks, *flags).ok().json["summary"]
    again = shared.deckhand("blue-runner", "batch", tasks, *flags).ok().json["summary"]
    assert (first["outcomes"], first["spent_usd"]) == ({"completed": 1}, pytest.approx(3))
    assert (again["reused"], again["spent_usd"]) == (1, pytest.approx(3))


def test_a_run_from_before_the_rules_meets_them_when_it_goes_on(tenancy):
    tenancy.serve(BLUE_AND_RED)
    runner = tenancy.caller("blue-runner")
    lavish = {"max_steps": 1, "max_cost": 999, "price": "input=0,output=0", **LOOSEST}
    run = run_until("incomplete", runner, "true", "touch held", **lavish)
    replace(tenancy.access_file, ACCESS)
    until(lambda: runner("GetCaller").ceilings.max_steps, "the ceilings to be read")

    for method in ("ForkRun", "ResumeRun"):
        going = runner(method, run_id=run, settings={"max_steps": 8}).run.run_id
        stopped = runner.expect(going, "awaiting_confirm")
        assert budgets(stopped) == CEILINGS
        assert stopped.usage.cost_usd == pytest.approx(1)
    assert contents(tenancy.scratch.work) == []


def test_the_manuals_access_file_does_what_the_page_says(tenancy):
    page = (REPOSITORY / "docs/teams.md").read_text()
    access = "".join(re.findall(r"^```toml\n(.*?)^```", page, re.M | re.S))
    names = ("dashboard", "ci", "oncall", "ops", "qa")
    replace(tenancy.token_file, "".join(f"{name}:{token_of(name)}\n" for name in names))
    agent = tenancy.serve(access)
    found = [standing(tenancy.caller(name)) for name in names]
    assert found == ["blue/viewer", "blue/runner", "blue/approver", "blue/admin", "red/admin"]

    settings = {"model": "openai/qwen3", **LOOSEST}
    # With no such program on the path, nothing is deleted even if the rule fails.
    run = start(agent.api, "./kubectl delete pod web", **settings)
    held = agent.api.expect(run, "awaiting_confirm")
    assert "no kubectl delete" in held.detail
    assert held.budgets.max_cost == 5 and held.usage.cost_usd > 0

    commands = "".join(re.findall(r"^```sh\n(deckhand (?:whoami|audit).*?)^```", page, re.M | re.S))
    env = {"DECKHAND_SERVER": agent.address, "DECKHAND_TOKEN": token_of("ops"), "DECKHAND_STATE": None}
    shown = tenancy.scratch.spawn("bash", "-ec", commands, env={**env, "run": run}).wait().ok()
    assert "blue" in shown.stdout and "started" in shown.stdout
