"""ATIF: what a trajectory holds, for every kind of run, and how `--trajectory` is written."""

import json
import threading

import pytest
from harness import until
from scripted_model import DONE, reply

from .readings import agent_steps, await_file, exported, go_on, listed, observation, told, valid
from .scripts import BLOCK, NOOP, RISKY, completion, costing, held, in_dialect, typing


@pytest.mark.parametrize("dialect", ["json", "xml", "tools"])
def test_a_step_has_its_calls_and_one_observation(scratch, dialect):
    model = scratch.model(in_dialect(dialect, "echo n$((6*7))", "true"), in_dialect(dialect, done=True))
    result = scratch.run(model, "--dialect", dialect, "--trajectory", "t.json").expect("completed")
    trajectory = valid(scratch.work / "t.json")
    assert trajectory == exported(scratch, result)
    assert trajectory["schema_version"] == "ATIF-v1.8"
    assert (trajectory["steps"][0]["source"], trajectory["steps"][0]["message"]) == ("user", told(model, 0))
    steps = agent_steps(trajectory)
    calls = [[(call["function_name"], call["tool_call_id"]) for call in step["tool_calls"]] for step in steps]
    assert calls == [
        [("bash_command", "call_0_1"), ("bash_command", "call_0_2")],
        [("mark_task_complete", "call_1_task_complete")],
        [("mark_task_complete", "call_2_task_complete")],
    ]
    assert steps[0]["tool_calls"][1]["arguments"] == {"keystrokes": "true\n", "duration": 30}
    assert "n42" in observation(steps[0]) and observation(steps[0]) in told(model, 1)
    times = [step["timestamp"] for step in trajectory["steps"]]
    assert times == sorted(times)


def test_metrics_are_each_steps_own_and_add_up(scratch):
    model = scratch.model(costing(NOOP, 1000, 10), costing(DONE, 2000, 20), costing(DONE, 3000, 30))
    result = scratch.run(model, "--price", "input=1,output=100").expect("completed")
    trajectory = exported(scratch, result)
    assert [step["metrics"] for step in agent_steps(trajectory)] == [
        {"prompt_tokens": 1000 * n, "completion_tokens": 10 * n, "cost_usd": pytest.approx(0.002 * n)}
        for n in (1, 2, 3)
    ]
    totals = trajectory["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_completion_tokens"]) == (6000, 60)
    assert (result["prompt_tokens"], result["completion_tokens"]) == (6000, 60)
    assert totals["total_cost_usd"] == result["cost_usd"] == pytest.approx(0.012)


def test_a_step_names_the_model_as_it_answered(scratch):
    result = scratch.run(scratch.model(completion(DONE, model="scripted-0131"))).expect("completed")
    assert agent_steps(exported(scratch, result))[0]["model_name"].endswith("scripted-0131")


def test_raw_content_gives_each_reply_as_written(scratch):
    written = f"  Here:\n{NOOP}\n\n"
    result = scratch.run(scratch.model(written, DONE), "--raw-content", "--trajectory", "t.json").json
    steps = agent_steps(valid(scratch.work / "t.json"))
    assert [step["message"] for step in steps] == [written, DONE, DONE]
    assert all("tool_calls" not in step and observation(step) for step in steps)
    assert agent_steps(exported(scratch, result)) == steps


def test_raw_content_can_be_chosen_at_export(scratch):
    result = scratch.run(scratch.model(DONE)).json
    assert agent_steps(exported(scratch, result, "--raw-content"))[0]["message"] == DONE


@pytest.mark.parametrize(
    ("script", "flags", "outcome", "reason"),
    [
        ([NOOP], ["--max-steps", 2], "incomplete", "max_steps"),
        ([typing("sleep 600")], ["--max-time", "1s"], "incomplete", "max_time"),
        ([NOOP, {"status": 503}], ["--llm-retries", 0], "incomplete", "llm_unavailable"),
        ([typing(RISKY)], [], "awaiting_confirm", None),
        (["prose"], [], "failed", "unusable_replies"),
        ([{"status": 401}], [], "failed", "key_refused"),
        ([DONE], ["--setup", "false"], "failed", "setup_failed"),
        ([typing(r"printf '\xff\0\e[31m\U1F600'"), DONE], [], "completed", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_run_is_valid_and_gives_its_outcome(scratch, script, flags, outcome, reason):
    result = scratch.run(scratch.model(*script), *flags, "--trajectory", "t.json").expect(outcome, reason)
    trajectory = valid(scratch.work / "t.json")
    for field in (
        "run_id",
        "run_outcome",
        "incomplete_reason",
        "failure_reason",
        "steps_used",
        "steps_budget",
    ):
        assert trajectory["extra"][field] == result[field], field
    assert len(agent_steps(trajectory)) == result["steps_used"]
    assert trajectory["steps"], "ATIF needs a step"


def test_a_run_killed_in_a_batch_exports_the_reply(scratch):
    run = scratch.start_run(scratch.model(typing(BLOCK)))
    await_file(scratch, "started")
    run.kill()
    trajectory = exported(scratch, listed(scratch)[0])
    assert trajectory["extra"]["incomplete_reason"] == "connection_lost"
    assert agent_steps(trajectory)[0]["tool_calls"][0]["arguments"]["keystrokes"] == f"{BLOCK}\n"


def test_the_file_follows_the_run_while_the_model_thinks(scratch):
    release, path = threading.Event(), scratch.work / "t.json"
    run = scratch.start_run(scratch.model(NOOP, NOOP, held(release, DONE)), "--trajectory", path)

    def observed():
        return path.exists() and sum("observation" in step for step in agent_steps(valid(path))) == 2

    until(observed, "two steps in the file")
    assert valid(path)["extra"]["run_outcome"] is None
    release.set()
    run.wait().expect("completed")


def test_the_file_is_never_seen_half_written(scratch):
    path, sizes, release = scratch.work / "t.json", set(), threading.Event()
    big = "x" * 100_000 + reply(("true\n", 30))
    model = scratch.model(lambda _: DONE if release.is_set() else {"text": big, "delay": 0.2})
    run = scratch.start_run(model, "--trajectory", path, "--raw-content")
    await_file(scratch, "t.json")
    while run.popen.poll() is None:
        sizes.add(len(json.loads(path.read_bytes())["steps"]))
        if len(sizes) >= 4:
            release.set()
    run.wait().expect("completed")
    assert [entry.name for entry in scratch.work.iterdir()] == ["t.json"]


def test_a_resume_from_another_folder_keeps_the_file_up_to_date(scratch):
    first = scratch.run(scratch.model(NOOP, DONE), "--max-steps", 1, "--trajectory", "t.json").json
    go_on(scratch, "resume", first, "--max-steps", 9, "--message", "Hurry.", cwd=scratch.home).expect(
        "completed"
    )
    trajectory = valid(scratch.work / "t.json")
    sources = [step["source"] for step in trajectory["steps"]]
    assert sources == ["user", "agent", "system", "user", "agent", "agent"]
    assert "Hurry." in trajectory["steps"][3]["message"]


def test_export_writes_to_a_file(scratch):
    result = scratch.run(scratch.model(DONE)).json
    scratch.deckhand("export", result["run_id"], "--output", "out.json").ok()
    assert valid(scratch.work / "out.json") == exported(scratch, result)
