"""A batch that is run again: which earlier runs stand, which go on, and which are replaced."""

import hashlib
import json
import os

import pytest

from .batches import batch, obey, report, summary, task, write
from .readings import assert_refused, listed


def actions(figures):
    return {name: figures[name] for name in ("reused", "resumed", "replaced") if figures[name]}


def test_it_says_how_many_runs_it_reused(scratch):
    write(scratch, task("true"), task("false"))
    model = scratch.model(obey)
    assert actions(summary(scratch, model)) == {}
    again = batch(scratch, model, "--attempts", 2).ok()
    assert actions(again.json["summary"]) == {"reused": 2}
    assert "2 runs reused, 0 resumed, 0 replaced, 2 new" in again.stderr


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [
        ("--check", "true", "false"),
        ("--setup", "true", "false"),
        ("--env", "A=1", "A=2"),
        ("--workdir", ".", ".."),
    ],
)
def test_a_changed_flag_gives_no_old_result(scratch, flag, before, after):
    write(scratch, task("true"))
    model = scratch.model(obey)
    (first,) = batch(scratch, model, flag, before).ok().json["runs"]
    changed = batch(scratch, model, flag, after).ok()
    (second,) = changed.json["runs"]
    assert second["run_id"] != first["run_id"] and f"the {flag[2:]} setting has changed" in changed.stderr
    (cell,) = report(scratch, "tasks.jsonl")["batches"][0]["tasks"][0]["attempts"]
    assert cell["run_id"] == second["run_id"]
    assert batch(scratch, model, flag, before).ok().json["runs"] == [first]


def test_a_corrected_line_takes_the_place_of_its_old_result(scratch):
    model = scratch.model(obey)
    for check, rate in [("true", 1), ("false", 0)]:
        write(scratch, task("true", id="t", check=check))
        ended = batch(scratch, model).ok()
        assert (ended.json["summary"]["runs"], ended.json["summary"]["pass_rate"]) == (1, rate)
    assert "Replacing 1 run: the task has changed" in ended.stderr and "share the folder" in ended.stderr


def test_an_input_counts_by_its_contents(scratch):
    data = scratch.root / "given" / "data"
    data.parent.mkdir()
    write(scratch, task("true", inputs=[str(data.parent)], check="grep -x old given/data"))
    model = scratch.model(obey)
    data.write_text("old\n")
    assert summary(scratch, model)["pass_rate"] == 1
    os.utime(data, (1, 1))
    assert actions(summary(scratch, model)) == {"reused": 1}
    data.write_text("new\n")
    os.utime(data, (1, 1))
    changed = batch(scratch, model).ok()
    assert changed.json["summary"]["pass_rate"] == 0 and "an input has changed" in changed.stderr


def test_a_larger_budget_goes_on_and_is_checked_again(scratch):
    write(scratch, task("echo a >> f", check="echo checked >> checks"))
    model = scratch.model(obey)
    (first,) = batch(scratch, model, "--max-steps", 1).ok().json["runs"]
    again = batch(scratch, model, "--max-steps", 9).ok().json
    assert again["runs"][0]["run_id"] == first["run_id"] and actions(again["summary"]) == {"resumed": 1}
    assert again["summary"]["outcomes"] == {"completed": 1} and "a new shell" in again["warnings"][0]
    assert (scratch.read("f"), scratch.read("checks")) == ("a\n", "checked\n" * 2)


@pytest.mark.parametrize("flags", [["--message", "It is 42."], ["--max-steps", 9], ["--check", "true"]])
def test_a_run_that_was_helped_by_hand_is_pointed_out(scratch, flags):
    write(scratch, task("true", check="false"))
    summary(scratch, scratch.model(obey), "--max-steps", 1)
    scratch.deckhand("resume", "last")
    assert report(scratch)["warnings"] == []
    scratch.deckhand("resume", "last", *flags)
    assert "by hand" in report(scratch)["warnings"][0]


def test_a_smaller_budget_keeps_only_the_runs_that_fit_it(scratch):
    write(scratch, task("true"))
    model = scratch.model(obey)
    summary(scratch, model)
    assert actions(summary(scratch, model, "--max-steps", 3)) == {"reused": 1}
    figures = summary(scratch, model, "--max-steps", 2)
    assert (actions(figures), figures["outcomes"]) == ({"replaced": 1}, {"incomplete": 1})


def test_another_endpoint_is_pointed_out(scratch):
    write(scratch, task("true"))
    first, second = scratch.model(obey), scratch.model(obey)
    summary(scratch, first)
    assert "warnings" not in batch(scratch, first).json
    again = batch(scratch, second).ok()
    (warning,) = again.json["warnings"]
    assert first.url in warning and second.url in warning and warning in again.stderr
    assert not second.requests


def test_only_the_failures_can_be_run_again(scratch):
    write(scratch, task("echo a >> f", check="true"), task("echo b >> f", check="test $(grep -c b f) = 2"))
    model = scratch.model(obey)
    assert summary(scratch, model, "--concurrency", 1)["pass_rate"] == 0.5
    figures = summary(scratch, model, "--retry-failed")
    assert (actions(figures), figures["pass_rate"]) == ({"reused": 1, "replaced": 1}, 1)
    assert scratch.read("f") == "a\nb\nb\n"
    later = batch(scratch, model).ok().json
    assert later["summary"]["retried"] == 1 and "took the place of a failure" in later["warnings"][0]


def test_a_line_has_its_own_inputs_variables_and_budgets(scratch):
    (scratch.root / "given").write_text("the input\n")
    write(
        scratch,
        task(
            'echo "$A $B $N" | cat given - > f',
            inputs=str(scratch.root / "given"),
            env={"B": "own $x", "N": 3},
        ),
        task("true", max_steps=1),
        task("sleep 60", max_time="200ms"),
    )
    runs = batch(scratch, scratch.model(obey), "--env", "A=shared", "--env", "B=shared").ok().json["runs"]
    assert [run["incomplete_reason"] for run in runs] == [None, "max_steps", "max_time"]
    assert scratch.read("f") == "the input\nshared own $x 3\n"


def test_a_line_whose_budget_has_grown_goes_on(scratch):
    model = scratch.model(obey)
    for steps in (1, 9):
        write(scratch, task("true", max_steps=steps))
        figures = summary(scratch, model)
    assert (actions(figures), figures["outcomes"]) == ({"resumed": 1}, {"completed": 1})


def test_attempts_that_share_a_folder_are_warned_of_and_in_a_sandbox_do_not(scratch):
    write(scratch, task("echo a >> f", check="test $(wc -l < f) = 1"))
    model = scratch.model(obey)
    apart = batch(scratch, model, "--attempts", 2, "--sandbox", "--name", "apart").ok().json
    assert apart["summary"]["pass_rate"] == 1 and "warnings" not in apart
    shared = batch(scratch, model, "--attempts", 2).ok()
    assert "--sandbox" in shared.json["warnings"][0] and "2 runs share the folder" in shared.stderr


def test_a_command_that_is_refused_leaves_the_results(scratch):
    model = scratch.model(obey)
    write(scratch, task("true", id="a", check="true"))
    summary(scratch, model)
    before = report(scratch, "tasks.jsonl")
    assert_refused(batch(scratch, model, "--max-cost", 1), "--price")
    write(scratch, task("true", id="b", max_steps=0), task("true", id="a", check="true"))
    assert_refused(batch(scratch, model), "line 1", "steps")
    assert report(scratch, "tasks.jsonl") == before
    assert len(listed(scratch)) == 1


def test_a_run_that_a_batch_of_the_first_release_made_is_reused_until_its_check_changes(scratch):
    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    line = {
        **task("true"),
        "id": None,
        "workdir": None,
        "labels": {},
        "image": None,
        "setup": None,
        "check": None,
    }
    identity = compact(["old", f"{compact(line)}0", 1, "openai/m", *[None] * 6])
    request_id = f"batch-{hashlib.sha256(identity.encode()).hexdigest()}"
    model = scratch.model(obey)
    flags = ["--request-id", request_id, "--check", "true"]
    scratch.run(model, *flags, task=line["task"], name="openai/m").ok()

    write(scratch, task("true"))
    figures = summary(scratch, model, "--name", "old", "--check", "true")
    assert (actions(figures), figures["pass_rate"]) == ({"reused": 1}, 1)
    assert summary(scratch, model, "--name", "old", "--check", "false")["pass_rate"] == 0
