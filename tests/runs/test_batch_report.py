"""`deckhand report`: a batch's grid, and two batches compared."""

import csv
import io

import pytest
from harness import Scratch
from scripted_model import DONE

from .batches import batch, passing, report, task, write
from .readings import assert_refused


@pytest.fixture(scope="module")
def compared():
    """The batches `before`, `after` and `alike`. Of seven tasks, `after` gains at six and `alike` at one."""
    with Scratch() as scratch:
        model = scratch.model(DONE)
        for name, gains in [("before", 0), ("after", 6), ("alike", 1)]:
            tasks = [passing(f"t{n}", 1) if n < gains else passing(f"t{n}") for n in range(6)]
            write(scratch, *tasks, passing("easy", 1), task("true", id="broken", setup="false"))
            batch(scratch, model, "--name", name).ok()
        yield scratch


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_the_grid_has_a_row_for_each_task_and_a_mark_for_each_attempt(scratch):
    scored = task("true", id="scored", check='echo 0.5 > "$DECKHAND_SCORE_FILE"')
    write(scratch, passing("some", 1, 3), scored, task("true", id="broken", setup="false"))
    batch_id = batch(scratch, scratch.model(DONE), "--attempts", 3).ok().json["batch_id"]
    text = scratch.deckhand("report", batch_id).ok().stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"some 2/3 - ✓ ✗ ✓", "scored 3/3 0.5 ✓ ✓ ✓", "broken 0/0 - ? ? ?"} <= set(lines)
    assert "5 of 6 checks passed (83.3%)" in lines and "3 not scored, and in no rate" in lines
    assert max(map(len, text.splitlines())) <= 80
    assert scratch.deckhand("report", "work/tasks.jsonl", cwd=scratch.root).ok().stdout == text


def test_a_comparison_names_the_tasks_that_differ_and_says_if_it_is_chance(compared):
    found = report(compared, "before", "after")
    comparison = found["comparison"]
    assert [entry["task_id"] for entry in comparison["differing"]] == [f"t{n}" for n in range(6)]
    assert (comparison["tasks"], comparison["unpaired"], comparison["significant"]) == (7, 1, True)
    assert (comparison["difference"], comparison["p_value"]) == pytest.approx((6 / 7, 2 / 2**6))
    assert "1 of 8 tasks lack a checked run" in found["warnings"][0]
    assert "6 of 8 tasks have another text, folder, image, input or check" in found["warnings"][1]
    assert report(compared, "after", "before")["comparison"]["difference"] == pytest.approx(-6 / 7)
    assert "more than chance" in compared.deckhand("report", "before", "after").ok().stdout
    assert "could be chance" in compared.deckhand("report", "before", "alike").ok().stdout


def test_the_csv_of_a_comparison_pairs_the_rates(compared):
    compared.deckhand("report", "before", "after", "--output", "both.CSV").ok()
    table = rows(compared.read("both.CSV"))
    assert [row["batch"] for row in table] == ["before"] * 8 + ["after"] * 8
    first = table[0]
    assert (first["grade"], first["task_pass_rate"], first["other_task_pass_rate"]) == (
        "failed",
        "0.0",
        "1.0",
    )


def test_an_unknown_batch_is_refused(compared):
    assert_refused(compared.deckhand("report", "before", "absent"), "absent")


def test_text_stays_text_in_a_spreadsheet(scratch):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    others = ['a,"b"\nc', "naïve;=1"]
    write(scratch, *(task("true", id=name) for name in formulas + others))
    check = 'printf =cmd; echo -2 > "$DECKHAND_SCORE_FILE"'
    batch(scratch, scratch.model(DONE), "--name", "=name", "--check", check).ok()
    table = rows(scratch.deckhand("report", "=name", "--format", "csv").ok().stdout)
    assert [row["task_id"] for row in table] == [f"'{name}" for name in formulas] + others
    assert {(row["batch"], row["check_output"], row["score"]) for row in table} == {
        ("'=name", "'=cmd", "-2.0")
    }


def test_of_two_models_under_one_name_the_later_is_taken_and_the_other_named(scratch):
    write(scratch, passing("t", 1))
    model = scratch.model(DONE)
    earlier = batch(scratch, model).ok().json["batch_id"]
    scratch.deckhand("batch", "tasks.jsonl", "--model", "openai/later", "--base-url", model.url).ok()
    found = report(scratch, "tasks.jsonl")
    assert found["batches"][0]["model"] == "openai/later" and earlier in found["warnings"][0]
    both = report(scratch, "tasks.jsonl", "tasks.jsonl")["batches"]
    assert [found["model"] for found in both] == ["openai/m", "openai/later"]
    assert report(scratch, earlier[:6], "last")["batches"] == both
    assert_refused(scratch.deckhand("report", earlier, earlier), "only one")


def test_tasks_with_no_id_are_paired_by_their_content(scratch):
    tasks = [task("a", check="true"), task("b", check="false"), task("c", check="false")]
    model = scratch.model(DONE)
    for name, lines in [("all", tasks), ("some", tasks[:0:-1])]:
        write(scratch, *lines)
        batch(scratch, model, "--name", name).ok()
    found = report(scratch, "all", "some")
    assert (found["comparison"]["tasks"], found["comparison"]["differing"]) == (2, [])
    assert "another id" in found["warnings"][1]


def test_scores_are_compared_too(scratch):
    write(scratch, *(task(f"t{n}", check='echo "$SCORE" > "$DECKHAND_SCORE_FILE"') for n in range(6)))
    model = scratch.model(DONE)
    for score in (10, 90):
        batch(scratch, model, "--name", f"s{score}", "--env", f"SCORE={score}").ok()
    found = report(scratch, "s10", "s90")
    scores = found["score_comparison"]
    assert (scores["difference"], scores["p_value"], found["comparison"]["p_value"]) == (80, 2 / 2**6, 1)
    assert "80 in mean score" in scratch.deckhand("report", "s10", "s90").ok().stdout
