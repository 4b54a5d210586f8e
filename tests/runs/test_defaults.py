"""What spares typing: the file of defaults, and a task from a file or standard input."""

import pytest
from scripted_model import DONE

from .readings import assert_refused, go_on, listed
from .scripts import NOOP, RISKY, typing

TASK = "Répare ça.\n\n  Then 'test' $it."

# As editors and shells save text.
SAVED = {
    "clean": lambda text: text.encode(),
    "Notepad": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line feed": lambda text: text.rstrip().encode(),
}
each_saving = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def configure(scratch, text):
    path = scratch.home / ".config/deckhand/config.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def run(scratch, *words, **options):
    return scratch.deckhand("run", *words, "--json", **options)


@pytest.fixture
def model(scratch):
    model = scratch.model(DONE)
    scratch.env.update(DECKHAND_MODEL="openai/m", DECKHAND_BASE_URL=model.url)
    return model


@each_saving
def test_defaults_spare_the_flags(scratch, save):
    model = scratch.model(typing("echo $A > f"), DONE)
    text = f"""\
# Mine.
model = 'openai/mine'
base_url = "{model.url}"
max-steps = 7
max-time = "10m"
env = ["A=é"]

[label]
team = "blue"
"""
    configure(scratch, save(text))
    result = run(scratch, "Task.").expect("completed")
    assert (result["model"], result["steps_budget"]) == ("openai/mine", 7)
    assert result["labels"] == {"team": "blue"} and scratch.read("f") == "é\n"


def test_a_flag_comes_before_a_variable_and_that_before_a_default(scratch, model):
    configure(scratch, "max-steps = 7")
    variable = {"DECKHAND_MAX_STEPS": "8"}
    assert run(scratch, "Task.", env=variable).json["steps_budget"] == 8
    assert run(scratch, "Task.", "--max-steps", 9, env=variable).json["steps_budget"] == 9
    assert run(scratch, "Task.", env={"DECKHAND_CONFIG": ""}).json["steps_budget"] == 500


def test_variables_and_labels_that_are_typed_are_laid_over_the_defaults(scratch, model):
    configure(scratch, 'env = { A = "1", B = "1" }\nlabel = ["team=blue", "x=old"]')
    result = run(scratch, "Task.", "--env", "B=2", "--label", "x=new", "--check", "echo $A$B").ok().json
    assert (result["labels"], result["check_output"]) == ({"team": "blue", "x": "new"}, "12\n")


def test_a_batch_takes_defaults_and_a_list_is_not_filtered_by_them(scratch, model):
    run(scratch, "Task.").ok()
    configure(scratch, 'attempts = 2\nlabel = "team=blue"\nmodel = "openai/unused"')
    (scratch.work / "tasks.jsonl").write_text('{"task": "Task."}')
    scratch.deckhand("batch", "tasks.jsonl").ok()
    assert [run["labels"].get("team") for run in listed(scratch)] == ["blue", "blue", None]


@pytest.mark.parametrize("verb", ["resume", "fork"])
def test_defaults_never_change_a_stored_run(scratch, verb):
    first = scratch.run(scratch.model(typing(RISKY)), "--max-steps", 5).expect("awaiting_confirm")
    configure(scratch, 'model = "openai/other"\nconfirm = "never"\nmax-steps = 99\nsandbox = true')
    result = go_on(scratch, verb, first).expect("awaiting_confirm")
    assert (result["model"], result["steps_budget"]) == (first["model"], 5)


def test_a_file_that_the_defaults_name_is_found_beside_them(scratch):
    path = configure(scratch, 'policy = "rules.toml"')
    rule = '[[rule]]\nname = "no true"\naction = "abort"\nprogram = "true"\n'
    path.with_name("rules.toml").write_text(rule)
    scratch.run(scratch.model(NOOP)).expect("incomplete", "safety_abort")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nmodel = openai/m", ["line 2"]),
        ('modle = "openai/m"', ["modle"]),
        ('max-steps = "many"', ["max-steps", "many"]),
        ('[run]\nmodel = "openai/m"', ["section"]),
        ('request-id = "same"', ["request-id"]),
        ("max-steps = 1\nmax_steps = 2", ["twice"]),
        (b'model = "\xe9"', ["UTF-8"]),
    ],
)
def test_a_mistake_in_the_defaults_is_named(scratch, model, text, words):
    configure(scratch, text)
    assert_refused(run(scratch, "Task."), "config.toml", *words)
    assert scratch.deckhand("run", "--help").code == 0 and not model.requests


@each_saving
def test_a_task_comes_from_a_file_or_standard_input(scratch, model, save):
    path = scratch.work / "task.md"
    path.write_bytes(save(f"{TASK}\n"))
    assert run(scratch, "-f", "task.md").ok().json["task"] == TASK
    for words in (["-"], []):
        with path.open("rb") as stdin:
            assert run(scratch, *words, stdin=stdin).ok().json["task"] == TASK


@each_saving
def test_a_batchs_file_reads_the_same_however_it_was_saved(scratch, model, save):
    text = '{"task": "Répare.", "id": "é"}\n\n{"id": 2, "task": "Two."}\n'
    (scratch.work / "tasks.jsonl").write_bytes(save(text))
    runs = scratch.deckhand("batch", "tasks.jsonl", "--json").ok().json["runs"]
    assert [(run["task_id"], run["task"]) for run in runs] == [("é", "Répare."), ("2", "Two.")]


def test_a_task_that_is_unquoted_missing_or_endless_is_refused(scratch, model):
    assert_refused(run(scratch, "fix", "the", "tests"), "quotes", "'fix the tests'")
    assert_refused(run(scratch), "task", "empty")
    assert_refused(run(scratch, "-f", "absent.md"), "absent.md")
    assert_refused(run(scratch, "-f", "/dev/zero"), "1 MiB")
    assert not listed(scratch)


def test_a_batch_as_people_write_it(scratch, model):
    (scratch.home / "given").touch()
    path = scratch.work / "tasks.jsonl"
    path.write_text('{"task": "T.", "labels": {"level": 3}, "inputs": "~/given", "check": "test -e given"}')
    with path.open() as stdin:
        (result,) = scratch.deckhand("batch", "-", "--name", "piped", "--json", stdin=stdin).ok().json["runs"]
    assert (result["labels"]["level"], result["check_passed"]) == ("3", True)
    path.write_text('[\n  {"task": "T."}\n]')
    assert_refused(scratch.deckhand("batch", "tasks.jsonl"), "array", "jq")
    assert "pass -f" in run(scratch, "tasks.jsonl").stderr
