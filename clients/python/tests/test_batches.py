"""Batches, their reports and their exports."""

import asyncio
import csv
import io
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator

import pytest
from harness import Scratch, until
from scripted_model import DONE, reply

from deckhand import AsyncClient, BatchResult, Client, DeckhandError, Task, TaskDifference, inputs

from .scripts import HELD, using

PASSES = Task("passes", "Pass.", check="true")
FAILS = Task("fails", "Fail.", check="echo wrong; false")


@pytest.fixture
def client(scratch: Scratch) -> Iterator[Client]:
    with Client() as local:
        yield local


def counts(batch: BatchResult) -> dict[str, int]:
    names = ("started", "reused", "resumed", "replaced", "capped")
    return {name: getattr(batch, name) for name in names if getattr(batch, name)}


def grades(batch: BatchResult) -> dict[str, list[str | None]]:
    return {task.task_id: [cell.grade for cell in task.attempts] for task in batch.report.tasks}


def test_a_batch_gives_its_grid_and_figures_and_is_reused(scratch, client):
    model = scratch.model(DONE)
    check = 'echo 0.$DECKHAND_ATTEMPT > "$DECKHAND_SCORE_FILE"; [ $DECKHAND_ATTEMPT = 2 ]'
    tasks = [Task("second", "Pass later.", check=check), FAILS]
    batch = client.batch(tasks, name="suite", attempts=2, **using(model))

    assert counts(batch) == {"started": 4}
    assert grades(batch) == {"second": ["failed", "passed"], "fails": ["failed", "failed"]}
    summary = batch.report.summary
    assert (summary.pass_rate, summary.mean_score) == (0.25, pytest.approx(0.15))
    assert {k: estimate.value for k, estimate in summary.pass_at_k.items()} == {1: 0.25, 2: 0.5}
    shared_folder, few_scores = batch.warnings
    assert f"4 runs share the folder {scratch.work}" in shared_folder
    assert "score" in few_scores
    cell = batch.report.tasks[1].attempts[0]
    assert (cell.check_output, cell.score, cell.run_outcome) == ("wrong\n", None, "completed")
    assert client.get(cell.run_id).result().batch_id == batch.report.batch_id

    calls = len(model.requests)
    again = client.batch(tasks, name="suite", attempts=2, **using(model))
    assert (counts(again), again.report, again.warnings) == ({"reused": 4}, batch.report, (few_scores,))
    assert len(model.requests) == calls

    elsewhere = client.batch(tasks, name="suite", attempts=2, **using(scratch.model(DONE)))
    assert model.url in elsewhere.warnings[-1]


def test_a_larger_budget_resumes_and_a_changed_check_or_a_retry_replaces(scratch, client):
    settings = {"name": "suite", "max_steps": 1, **using(scratch.model(DONE))}
    short = client.batch([Task("short", "Stop."), PASSES, FAILS], **settings)
    assert short.report.tasks[0].attempts[0].reason == "max_steps"

    tasks = [Task("short", "Stop.", max_steps=9), Task("passes", "Pass.", check="false"), FAILS]
    changed = client.batch(tasks, **settings)
    assert counts(changed) == {"resumed": 1, "replaced": 1, "reused": 1}
    assert grades(changed) == {"short": ["unchecked"], "passes": ["failed"], "fails": ["failed"]}

    retried = client.batch(tasks, retry_failed=True, **settings)
    assert (counts(retried), retried.report.summary.retried) == ({"reused": 1, "replaced": 2}, 2)


def test_a_task_is_laid_over_the_shared_settings_and_its_inputs_count_by_content(scratch, client):
    for name in ("shared", "own"):
        (scratch.root / name).write_text(name)
    (scratch.work / "folder").mkdir()
    task = Task(
        "a",
        "Look.",
        workdir="folder",
        env={"B": "own"},
        labels={"b": "own"},
        copy_in={scratch.root / "own": "in"},
        check="echo $A $B $(cat shared) $(cat in/own) ${PWD##*/}",
    )
    shared = {
        "name": "suite",
        "env": {"A": "shared", "B": "shared"},
        "labels": {"a": "shared", "b": "shared"},
        "copy_in": {scratch.root / "shared": "."},
        "check": "false",
        **using(scratch.model(DONE)),
    }
    client.batch([task], **shared)
    (result,) = client.runs(labels={"a": "shared", "b": "own"})
    assert result.check_output == "shared own shared own folder\n"

    os.utime(scratch.root / "own", (0, 0))
    assert counts(client.batch([task], **shared)) == {"reused": 1}
    (scratch.root / "own").write_text("new")
    changed = client.batch([task], **shared)
    assert counts(changed) == {"replaced": 1}
    assert changed.report.tasks[0].attempts[0].check_output == "shared own shared new folder\n"


def test_a_digest_changes_with_what_a_run_would_find_and_with_nothing_else(tmp_path):
    def digest(path, folder="."):
        return inputs.Digests().of(inputs.listed({path: folder}))

    data = tmp_path / "data"
    (data / "deep").mkdir(parents=True)
    (data / "deep/file").write_text("one")
    (data / "link").symlink_to("nowhere")
    copy = shutil.copytree(data, tmp_path / "copy/data", symlinks=True, copy_function=shutil.copy)
    assert digest(copy) == digest(data)

    seen = [digest(data), digest(data, "in"), digest(f"{data}/.")]
    for change in (
        lambda: (data / "deep/file").write_text("two"),
        lambda: (data / "deep/file").chmod(0o755),
        lambda: (data / "deep/file").rename(data / "file"),
        lambda: (data / "deep").rmdir(),
        lambda: (data / "link").unlink(),
        lambda: (data / "link").symlink_to("elsewhere"),
    ):
        change()
        seen.append(digest(data))
    assert len(set(seen)) == len(seen)


def test_a_cap_leaves_attempts_undone_and_a_larger_one_goes_on(scratch, client):
    model = scratch.model(DONE)
    settings = {"name": "suite", "attempts": 3, "concurrency": 1, "price": "input=1,output=1", **using(model)}
    capped = client.batch([PASSES], max_batch_cost=1e-6, **settings)
    assert (counts(capped), len(model.requests)) == ({"started": 1, "capped": 3}, 1)
    assert (capped.report.tasks[0].attempts[0].reason, capped.report.summary.not_started) == (
        "max_batch_cost",
        2,
    )

    finished = client.batch([PASSES], max_batch_cost=1, **settings)
    assert (counts(finished), finished.report.summary.passed) == ({"resumed": 1, "started": 2}, 3)


def test_two_batches_are_compared_and_exported(scratch, client):
    settings = using(scratch.model(DONE))
    first = client.batch([Task("=a", "Try.", check="false")], name="old", **settings)
    client.batch([Task("=a", "Try.", check="true")], name="new", **settings)

    alone = client.report(first.report.batch_id)
    assert (alone.batches, alone.comparison) == ((first.report,), None)
    both = client.report("old", "new", summary_only=True)
    assert [(batch.name, batch.tasks) for batch in both.batches] == [("old", ()), ("new", ())]
    assert (both.comparison.difference, both.comparison.significant) == (1, False)
    assert both.comparison.differing == (TaskDifference("=a", 0, 1),)

    rows = csv.DictReader(io.StringIO(client.export_batch("old", "new").data.decode()))
    assert [(row["batch"], row["task_id"], row["grade"]) for row in rows] == [
        ("old", "'=a", "failed"),
        ("new", "'=a", "passed"),
    ]
    for ask in (client.report, client.export_batch):
        with pytest.raises(DeckhandError) as refusal:
            ask("none")
        assert refusal.value.reason == "BATCH_NOT_FOUND"


def test_a_bad_task_starts_nothing(scratch, client):
    settings = {"name": "suite", **using(scratch.model(DONE))}
    for bad, kind, words in [
        (PASSES, DeckhandError, "two tasks have the id"),
        (Task("b", ""), DeckhandError, "^task 'b': "),
        (Task("b", "Do.", max_steps="many"), TypeError, "max_steps"),
        (Task("b", "Do.", copy_in={"missing": "."}), FileNotFoundError, "missing"),
    ]:
        with pytest.raises(kind, match=words):
            client.batch([PASSES, bad], **settings)
    with pytest.raises(ValueError, match="at least 1"):
        client.batch([PASSES], concurrency=0, **settings)
    assert list(client.runs()) == []


@pytest.mark.parametrize("is_blocking", [True, False])
def test_as_many_runs_go_on_at_once_as_were_asked_for(scratch, is_blocking):
    address = scratch.serve("agent", "--local").address
    active = []

    def count_active():
        with Client(address) as watcher:
            active.append(len(list(watcher.runs(active=True))))

    # No run gets its first reply until another has asked for its own.
    pair = threading.Barrier(2, count_active, timeout=60)
    model = scratch.model(lambda _: pair.wait() * "" or DONE, DONE)
    settings = {"name": "suite", "attempts": 4, "concurrency": 2, "workdir": scratch.work, **using(model)}

    async def with_asyncio():
        async with AsyncClient(address) as client:
            return await client.batch([PASSES], **settings)

    if is_blocking:
        with Client(address) as client:
            batch = client.batch([PASSES], **settings)
    else:
        batch = asyncio.run(with_asyncio())
    assert (batch.report.summary.passed, active) == (4, [2, 2])


def test_ctrl_c_ends_a_batch_at_once_and_the_same_call_goes_on(scratch):
    address = scratch.serve("agent", "--local").address
    model = scratch.model(reply((f"{HELD}\n", 300)), DONE)
    settings = {
        "name": "suite",
        "attempts": 2,
        "concurrency": 1,
        "workdir": str(scratch.work),
        **using(model),
    }
    program = f"from deckhand import *\nClient({address!r}).batch([Task('a', 'Hold.')], **{settings!r})"
    # Under a shell's `&` the signal is ignored, and Python would leave it so.
    host = scratch.spawn(
        sys.executable, "-c", program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    until((scratch.work / "held").exists, "the command to start")
    host.signal(signal.SIGINT)
    assert "KeyboardInterrupt" in host.wait().stderr

    (scratch.work / "go").touch()
    with Client(address) as client:
        batch = client.batch([Task("a", "Hold.")], **settings)
    assert (counts(batch), batch.report.summary.outcomes) == ({"reused": 1, "started": 1}, {"completed": 2})
