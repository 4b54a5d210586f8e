"""Every version opens and resumes the journals of the versions before it.

`journals/VERSION.sql` is a dump of one, and is never changed. `journals/format-1/` has one for each database,
with archives, a long recording, a fork, a run that awaits approval and one that was killed within a batch.
"""

import io
import json
import re
import tarfile
import tempfile
from pathlib import Path

import grpc
import pytest
from harness import REPOSITORY, until
from postgres import Postgres
from scripted_model import DONE

from .readings import (
    agent_steps,
    assert_calls_are_answered,
    compactions,
    database,
    exported,
    go_on,
    listed,
    news,
    shown,
)
from .scripts import RISKY, in_order, tools, typing, with_ids

JOURNALS = Path(__file__).with_name("journals")
# What the dumps of format 1 call their scratch machine's folder.
RECORDED_ROOT = "/tmp/dh-00000000"


def record(scratch, path):
    overflow = {"status": 400, "text": "prompt is too long"}
    turns = [
        with_ids(typing("echo one"), [1, 2], [3]),
        "prose",
        typing("echo n$((6*7))"),
        overflow,
        "The summary.",
    ]
    model = scratch.model(in_order(*turns, typing("echo four")))
    flags = ["--token-ids", "--price", "input=1,output=2", "--check", "true", "--max-steps", 4]
    first = scratch.run(model, *flags, task="Compacted.").expect("incomplete", "max_steps")
    go_on(scratch, "fork", first, "--at-step", 1, "--message", "Forked.", "--max-steps", 2)

    model = scratch.model(tools("echo n$((6*7))"), tools(RISKY))
    waiting = scratch.run(model, "--dialect", "tools", task="Waiting.").expect("awaiting_confirm")
    go_on(scratch, "deny", waiting).expect("awaiting_confirm")

    with database(scratch) as journal, path.open("x") as dump:
        dump.writelines(f"{line}\n".replace(str(scratch.root), "/nonexistent") for line in journal.iterdump())


def test_this_version_has_left_a_journal(scratch):
    path = JOURNALS / f"{scratch.deckhand('--version').stdout.split()[-1]}.sql"
    if not path.exists():
        record(scratch, path)
        pytest.fail(f"wrote {path}: commit it")


@pytest.mark.parametrize("dump", sorted(JOURNALS.glob("*.sql")), ids=lambda path: path.stem)
def test_an_old_journal_is_listed_exported_and_resumed(scratch, dump):
    scratch.state.mkdir(0o700)
    with database(scratch) as journal:
        journal.executescript(dump.read_text())
    waiting, fork, compacted = listed(scratch)
    assert waiting["pending_commands"] == [{"keystrokes": f"{RISKY}\n", "duration": 30}]
    assert (fork["forked_from"], compacted["check_passed"]) == (compacted["run_id"], True)
    trajectory = exported(scratch, compacted)
    assert agent_steps(trajectory)[0]["metrics"]["prompt_token_ids"] == [1, 2] and compactions(trajectory)

    for run, claim, remembered in [
        (waiting, tools(done=True), ["Waiting.", "n42", "denied"]),
        (fork, DONE, ["Compacted.", "echo one", "Forked."]),
        (compacted, DONE, ["Compacted.", "The summary.", "echo four"]),
    ]:
        model = scratch.model(claim)
        flags = ["--base-url", model.url, "--workdir", scratch.work, "--max-steps", 9]
        assert (
            go_on(scratch, "resume", run, *flags).expect("completed")["steps_used"] == run["steps_used"] + 2
        )
        assert all(words in str(model.requests[0].body["messages"]) for words in remembered)
        assert_calls_are_answered(model.requests[0])


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def dump_of_format_1(scratch, engine):
    """With every path moved into this scratch machine. Some are in protobuf, so the length must stay."""
    root = str(scratch.root)
    assert len(root) == len(RECORDED_ROOT)
    dump = (JOURNALS / "format-1" / f"{engine}.sql").read_text().replace(RECORDED_ROOT, root)
    return re.sub(RECORDED_ROOT.encode().hex(), root.encode().hex(), dump, flags=re.IGNORECASE)


@pytest.fixture(params=["sqlite", "postgres"])
def old_runs(request, scratch):
    """Serves a journal of format 1 to `scratch`'s commands, and gives its runs by name."""
    dump = dump_of_format_1(scratch, request.param)
    flags = []
    if request.param == "sqlite":
        scratch.state.mkdir(0o700)
        with database(scratch) as journal:
            journal.executescript(dump)
    else:
        server = request.getfixturevalue("postgres")
        url = server.new_database()
        server.query(dump, url)
        flags = ["--database-url", url]
    scratch.env["DECKHAND_SERVER"] = scratch.serve("agent", "--local", *flags).address
    until(lambda: all(run["state"] == "stopped" for run in listed(scratch)), "the killed run to be noticed")
    return dict(zip(["killed", "waiting", "fork", "finished"], listed(scratch), strict=True))


@pytest.fixture
def stored_result(scratch, monkeypatch):
    """Reads a run's output `result` as the journal has it, which no command does for a stopped run."""
    monkeypatch.syspath_prepend(REPOSITORY / "clients/python/src")
    from deckhand.v1 import agent_pb2, agent_pb2_grpc

    def download(run):
        request = agent_pb2.DownloadOutputRequest(run_id=run["run_id"], path="result")
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(scratch.env["DECKHAND_SERVER"], options) as channel:
            pieces = agent_pb2_grpc.AgentServiceStub(channel).DownloadOutput(request)
            archive = b"".join(piece.data for piece in pieces)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            return files.extractfile("result").read().decode()

    return download


def recording(scratch, run):
    cast = scratch.deckhand("export", run["run_id"], "--format", "cast").ok().stdout
    events = [json.loads(line) for line in cast.splitlines()[1:]]
    return "".join(text for _, kind, text in events if kind == "o")


def go_on_afresh(scratch, verb, run, *flags):
    """Goes on in an empty folder, where the model copies the input. Returns the result, folder and model."""
    folder = Path(tempfile.mkdtemp(dir=scratch.root))
    model = scratch.model(in_order(typing("cp given result"), DONE))
    flags = ["--base-url", model.url, "--workdir", folder, "--max-steps", 9, *flags]
    result = go_on(scratch, verb, run, *flags).expect("completed")
    assert (folder / "result").read_text() == "the input\n"
    return result, folder, model


COUNTED = "".join(f"{number}\r\n" for number in range(1, 3001))


def test_a_journal_of_format_1_opens_whole(scratch, old_runs, stored_result):
    found = {
        name: (run["run_outcome"], run["incomplete_reason"], run["steps_used"])
        for name, run in old_runs.items()
    }
    assert found == {
        "finished": ("completed", None, 4),
        "fork": ("incomplete", "max_steps", 1),
        "waiting": ("awaiting_confirm", None, 2),
        "killed": ("incomplete", "connection_lost", 1),
    }
    assert old_runs["fork"]["forked_from"] == old_runs["finished"]["run_id"]
    assert old_runs["waiting"]["pending_commands"] == [{"keystrokes": f"{RISKY}\n", "duration": 30}]
    for run in old_runs.values():
        assert shown(scratch, run) == run
        assert len(agent_steps(exported(scratch, run))) == run["steps_used"]
    assert COUNTED in recording(scratch, old_runs["finished"])
    assert stored_result(old_runs["finished"]) == "late\n"
    assert stored_result(old_runs["waiting"]) == "waiting\n"


def test_runs_of_format_1_are_found_by_a_filter_and_a_search(scratch, old_runs):
    finished = old_runs["finished"]
    assert listed(scratch, "--model", finished["model"]) == list(old_runs.values())
    assert listed(scratch, "--search", "touch first-half") == [old_runs["killed"]]


@pytest.mark.parametrize(
    ("name", "flags"), [("finished", ["--message", "Again."]), ("fork", []), ("waiting", [])]
)
def test_a_run_of_format_1_resumes_with_its_input(scratch, old_runs, stored_result, name, flags):
    result, _, model = go_on_afresh(scratch, "resume", old_runs[name], *flags)
    assert "> result" in str(model.requests[0].body["messages"])
    # A fork does not take over the outputs.
    if name != "fork":
        assert stored_result(result) == "the input\n"


def test_a_batch_of_format_1_that_was_half_typed_is_not_typed_again(scratch, old_runs):
    _, folder, model = go_on_afresh(scratch, "resume", old_runs["killed"])
    assert sorted(path.name for path in folder.iterdir()) == ["given", "result"]
    assert not any(scratch.work.iterdir())
    assert "touch first-half" in news(model.requests[0])


def test_a_fork_of_a_run_of_format_1_keeps_its_input_and_recording_when_the_original_goes(scratch, old_runs):
    fork, _, _ = go_on_afresh(scratch, "fork", old_runs["finished"], "--at-step", 2)
    for run in old_runs.values():
        scratch.deckhand("delete", run["run_id"]).ok()
    assert COUNTED in recording(scratch, fork)
    go_on_afresh(scratch, "fork", fork, "--at-step", 1)
