"""`deckhand batch`: many tasks from a file."""

import signal
import threading
from collections import Counter

import pytest
from harness import is_alive, until
from scripted_model import DONE

from .batches import batch, command, obey, task, write
from .readings import assert_refused, database, listed
from .screen import Screen
from .scripts import BLOCK, RISKY, in_order


def test_each_task_runs_in_its_folder_and_is_checked(scratch):
    for name in ("a", "b"):
        (scratch.work / name).mkdir()
    write(
        scratch,
        task(
            "mv seed made",
            id="good",
            workdir="a",
            setup="touch seed",
            check="test -e made",
            labels={"k": "v"},
        ),
        task("touch other", id="bad", workdir="b", check="test -e made"),
        task("true", id="unprepared", setup="false"),
    )
    report = batch(scratch, scratch.model(obey), "--price", "input=1000,output=0").json
    runs = {run["task_id"]: run for run in report["runs"]}
    assert {name: (run["run_outcome"], run["check_passed"]) for name, run in runs.items()} == {
        "good": ("completed", True),
        "bad": ("completed", False),
        "unprepared": ("failed", None),
    }
    assert runs["good"]["labels"]["k"] == "v" and scratch.read("b/other") == ""
    summary = report["summary"]
    assert summary["outcomes"] == {"completed": 2, "failed": 1}
    assert summary["pass_rate"] == 0.5 and summary["cost_usd"] == pytest.approx(6)


def test_attempts_are_runs_of_their_own_and_more_can_be_added(scratch):
    write(scratch, task("echo a >> f"), task("echo b >> f"))
    model = scratch.model(obey)
    for attempts in (2, 3):
        runs = batch(scratch, model, "--attempts", attempts).ok().json["runs"]
        assert len({run["run_id"] for run in runs}) == 2 * attempts
        assert Counter(scratch.read("f").split()) == {"a": attempts, "b": attempts}


def test_concurrency_is_reached_and_not_passed(scratch):
    write(scratch, *(task("true", id=str(n)) for n in range(6)))
    together, lock, under_way, counts = threading.Barrier(3), threading.Lock(), [0], []

    def count(request):
        with lock:
            under_way[0] += {0: 1, 1: -1}[request.turn]
            counts.append(under_way[0])
        if request.turn == 0:
            together.wait(30)
        return DONE

    batch(scratch, scratch.model(count), "--concurrency", 3).ok()
    assert max(counts) == 3 and len(counts) == 12


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_an_interrupted_batch_goes_on_and_repeats_nothing(scratch, number):
    write(scratch, task("echo a >> f"), task(f"echo b >> f; {BLOCK}"), task("echo c >> f"))
    model = scratch.model(obey)
    first = scratch.start(*command(model, "--concurrency", 1))
    until((scratch.work / "started").exists, "the second task")
    first.signal(number)
    assert first.wait().code != 0 and scratch.read("f") == "a\nb\n"
    (scratch.work / "go").touch()
    for _ in range(2):
        runs = batch(scratch, model, "--concurrency", 1).ok().json["runs"]
        assert [run["run_outcome"] for run in runs] == ["completed"] * 3
        assert scratch.read("f") == "a\nb\nc\n" and len(model.requests) == 9 and len(listed(scratch)) == 3


def test_a_batch_run_again_resumes_after_an_outage_but_not_after_a_spent_budget(scratch):
    write(scratch, task("echo a >> f"), task("echo b >> f"), task("echo c >> f"))
    model = scratch.model(in_order({"status": 401}, {"status": 503}, obey))
    flags = ["--concurrency", 1, "--llm-retries", 0, "--max-steps", 1]
    assert [run["steps_used"] for run in batch(scratch, model, *flags).ok().json["runs"]] == [0, 0, 1]
    assert [run["steps_used"] for run in batch(scratch, model, *flags).ok().json["runs"]] == [1, 1, 1]
    assert scratch.read("f") == "c\na\nb\n"


def test_a_damaged_run_does_not_keep_the_rest_of_a_batch_from_going_on(scratch):
    write(scratch, task(BLOCK), task("echo b >> f"))
    model = scratch.model(obey)
    first = scratch.start(*command(model, "--concurrency", 1))
    until((scratch.work / "started").exists, "the first task")
    first.kill()
    with database(scratch) as journal:
        journal.execute("UPDATE events SET body = '{' WHERE seq = 4")
    runs = batch(scratch, model).ok().json["runs"]
    assert [run["run_outcome"] for run in runs] == ["incomplete", "completed"]


def test_a_line_added_at_the_top_repeats_no_other(scratch):
    model = scratch.model(obey)
    write(scratch, task("echo a >> f"))
    batch(scratch, model).ok()
    write(scratch, task("echo b >> f"), task("echo a >> f"))
    batch(scratch, model).ok()
    assert scratch.read("f") == "a\nb\n"


def test_another_name_or_model_is_another_batch(scratch):
    write(scratch, task("echo a >> f"))
    model = scratch.model(obey)
    batch(scratch, model).ok()
    batch(scratch, model, "--name", "second").ok()
    scratch.deckhand("batch", "tasks.jsonl", "--model", "openai/other", "--base-url", model.url).ok()
    assert scratch.read("f") == "a\na\na\n"


def test_an_incomplete_run_is_checked_and_gives_up_its_terminal(scratch):
    write(scratch, task("echo $$ > shell", check="test -s shell"))
    (run,) = batch(scratch, scratch.model(obey), "--max-steps", 1).json["runs"]
    assert (run["incomplete_reason"], run["check_passed"]) == ("max_steps", True)
    until(lambda: not is_alive(int(scratch.read("shell"))), "the terminal to close")


def test_a_run_that_awaits_approval_does_not_hold_up_the_rest(scratch):
    write(scratch, task(RISKY), task("true"))
    runs = batch(scratch, scratch.model(obey), "--concurrency", 1).json["runs"]
    assert [run["run_outcome"] for run in runs] == ["awaiting_confirm", "completed"]


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("words", "line 3"),
        ('["a"]', "line 3"),
        ('{"id": "b"}', "task"),
        ('{"task": " "}', "task"),
        ('{"task": "t", "chek": "true"}', "chek"),
        ('{"task": "t", "id": "first"}', "first"),
        ('{"task": "t", "workdir": "missing"}', "missing"),
    ],
)
def test_a_bad_line_is_named_before_anything_starts(scratch, line, word):
    (scratch.work / "tasks.jsonl").write_text(f'{{"task": "t", "id": "first"}}\n\n{line}\n')
    model = scratch.model(DONE)
    assert_refused(batch(scratch, model), "line 3", word)
    assert not model.requests and not listed(scratch)


@pytest.mark.parametrize(
    ("flags", "word"),
    [(["--concurrency", 0], "concurrency"), (["--attempts", 0], "attempts"), (["--max-cost", 1], "price")],
)
def test_a_bad_flag_is_refused_once(scratch, flags, word):
    write(scratch, task("true"), task("false"))
    assert_refused(batch(scratch, scratch.model(DONE), *flags), word)


def test_a_file_with_no_task_is_refused(scratch):
    write(scratch)
    assert_refused(batch(scratch, scratch.model(DONE)), "tasks.jsonl")


def test_a_file_saved_on_windows_is_the_same_batch(scratch):
    write(scratch, task("echo a >> f"), task("echo é >> f"))
    model, clean = scratch.model(obey), scratch.read("tasks.jsonl")
    before = batch(scratch, model).ok().json["runs"]
    (scratch.work / "tasks.jsonl").write_bytes(("\ufeff" + clean.replace("\n", "\r\n \r\n")).encode())
    assert batch(scratch, model).ok().json["runs"] == before and len(before) == 2


def test_a_batch_runs_on_a_server(scratch):
    model, executor = scratch.model(obey), scratch.serve("executor")
    agent = scratch.serve("agent", "--executor", executor.address, "--endpoint", f"openai={model.url}")
    write(scratch, *(task(f"echo {n} >> f", workdir=str(scratch.work)) for n in range(3)))
    for _ in range(2):
        batch(scratch, model, "--server", agent.address, env={"DECKHAND_STATE": None}).ok()
        assert sorted(scratch.read("f").split()) == ["0", "1", "2"]


def test_on_a_terminal_there_is_a_bar_and_a_summary(scratch):
    write(scratch, task("true", check="true"), task(BLOCK, check="false"))
    screen = Screen(scratch, *command(scratch.model(obey)))
    screen.await_text("1/2")
    (scratch.work / "go").touch()
    screen.wait()
    assert "2 completed" in screen.text and "50" in screen.text.rpartition("2 completed")[2]


def test_a_batch_run_again_takes_a_corrected_executor(scratch):
    write(scratch, task("echo a >> f", workdir=str(scratch.work)))
    model = scratch.model(obey)
    (run,) = batch(scratch, model, "--executor", f"unix:{scratch.root}/absent").ok().json["runs"]
    assert run["failure_reason"] == "no_terminal"
    batch(scratch, model, "--executor", scratch.serve("executor").address).ok()
    assert scratch.read("f") == "a\n"
