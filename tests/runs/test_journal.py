"""The journal: its privacy, its faults, and listing and deleting what it holds."""

import json
import random
import threading

import pytest
from harness import BIN, is_alive, until
from scripted_model import DONE, reply

from .readings import assert_refused, database, go_on, listed, shown
from .scripts import NOOP, held, typing

MIB = 1 << 20


def test_the_state_folder_is_its_owners_alone(scratch):
    scratch.run(scratch.model(DONE), umask=0).expect("completed")
    assert scratch.state.stat().st_mode & 0o777 == 0o700


def test_a_journal_in_a_folder_that_others_can_read_is_still_private(scratch):
    scratch.state.mkdir()
    scratch.state.chmod(0o755)
    scratch.run(scratch.model(DONE), umask=0).expect("completed")
    modes = [path.stat().st_mode & 0o077 for path in scratch.state.iterdir()]
    assert scratch.state.stat().st_mode & 0o077 == 0 or not any(modes)


def test_the_default_journal_is_under_the_home_folder(scratch):
    scratch.run(scratch.model(DONE), env={"DECKHAND_STATE": None}).expect("completed")
    (journal,) = scratch.home.rglob("journal.db")
    assert journal.parent.stat().st_mode & 0o777 == 0o700


def test_a_state_folder_may_have_any_name(scratch):
    folder = scratch.root / f"a b?c#d%20é{'x' * 120}"
    scratch.run(scratch.model(DONE), "--state", folder).expect("completed")
    assert (folder / "journal.db").exists() and len(listed(scratch, "--state", folder)) == 1


def test_a_newer_journal_is_refused_untouched(scratch):
    scratch.run(scratch.model(DONE)).expect("completed")
    with database(scratch) as journal:
        journal.execute(
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) "
            "VALUES (99990101000000, 'later', 1, x'00', 0)"
        )
    before, model = (scratch.state / "journal.db").read_bytes(), scratch.model(DONE)
    assert_refused(scratch.deckhand("list"), "newer")
    assert_refused(scratch.run(model), "newer")
    assert (scratch.state / "journal.db").read_bytes() == before and not model.requests


def test_a_file_that_is_no_journal_is_refused_untouched(scratch):
    scratch.state.mkdir(0o700)
    (scratch.state / "journal.db").write_text("my notes\n" * 1000)
    assert_refused(scratch.deckhand("list"), str(scratch.state))
    assert (scratch.state / "journal.db").read_text() == "my notes\n" * 1000


def test_a_dead_run_with_a_damaged_entry_is_listed_as_stopped_and_can_be_deleted(scratch):
    model = scratch.model(NOOP, held(threading.Event(), DONE))
    run = scratch.start_run(model)
    until(lambda: len(model.requests) == 2, "the second call")
    run.kill()
    with database(scratch) as journal:
        journal.execute("UPDATE events SET body = '{' WHERE seq = 4")
    (result,) = listed(scratch)
    assert (result["incomplete_reason"], result["resumable"], result["steps_used"]) == (
        "connection_lost",
        False,
        1,
    )
    assert "damaged" in result["detail"]
    assert_refused(go_on(scratch, "resume", result), "damaged")
    scratch.deckhand("delete", result["run_id"]).ok()
    assert listed(scratch) == []


def test_a_locked_journal_delays_a_run_and_does_not_end_it(scratch):
    release = threading.Event()
    model = scratch.model(typing("echo a >> f"), held(release, typing("echo b >> f")), DONE)
    run = scratch.start_run(model, env={"DECKHAND_LOG": "warn"})
    until(lambda: len(model.requests) == 2, "the second call")
    with database(scratch) as journal:
        journal.execute("BEGIN EXCLUSIVE")
        release.set()
        # The warning comes after many times SQLite's busy timeout.
        until(lambda: "lock" in run.stderr, "the run to say what it waits for")
        assert run.popen.poll() is None and scratch.read("f") == "a\n"
    run.wait().expect("completed")
    assert scratch.read("f") == "a\nb\n" and len(model.requests) == 4


def bytes_on_disk(scratch):
    return sum(path.stat().st_size for path in scratch.state.rglob("*") if path.is_file())


def test_a_fork_shares_its_input_which_is_kept_until_the_last_run_is_deleted(scratch):
    big = random.Random(0).randbytes(8 * MIB)
    (scratch.home / "big").write_bytes(big)
    model = scratch.model(DONE)
    scratch.run(model).expect("completed")
    without_input = bytes_on_disk(scratch)
    parent = scratch.run(model, "--copy-in", scratch.home / "big").expect("completed")
    fork = go_on(scratch, "fork", parent, "--at-step", 1).expect("completed")
    assert 7 * MIB < bytes_on_disk(scratch) - without_input < 10 * MIB

    scratch.deckhand("delete", parent["run_id"]).ok()
    elsewhere = ["--workdir", scratch.root / "elsewhere"]
    (scratch.root / "elsewhere").mkdir()
    go_on(scratch, "resume", fork, "--message", "Again.", *elsewhere).expect("completed")
    assert (scratch.root / "elsewhere/big").read_bytes() == big

    scratch.deckhand("delete", fork["run_id"]).ok()
    assert bytes_on_disk(scratch) - without_input < MIB


def test_delete_gives_back_the_space_of_a_long_history(scratch):
    scratch.run(scratch.model(DONE)).expect("completed")
    before = bytes_on_disk(scratch)
    thinking = {"reasoning_content": random.Random(0).randbytes(MIB).hex()}
    model = scratch.model({"text": DONE, "message": thinking})
    long = scratch.run(model, "--context-window", 100_000_000).expect("completed")
    assert bytes_on_disk(scratch) - before > 2 * MIB
    scratch.deckhand("delete", long["run_id"]).ok()
    assert bytes_on_disk(scratch) - before < MIB // 2


def test_runs_with_the_largest_pending_batches_are_listed_and_shown(scratch):
    # Three such batches are over the size of one gRPC message.
    batch = [f"# {letter * (MIB - 1000)}\n" for letter in "ab"]
    model = scratch.model(reply(*((keystrokes, 1) for keystrokes in batch)))
    runs = [scratch.start_run(model, "--confirm", "always") for _ in range(4)]
    results = [run.wait().expect("awaiting_confirm") for run in runs]
    assert {run["run_id"] for run in listed(scratch)} == {result["run_id"] for result in results}
    table = scratch.deckhand("list").ok().stdout
    assert all(result["run_id"] in table for result in results)
    for result in (results[0], shown(scratch, results[0])):
        assert [command["keystrokes"] for command in result["pending_commands"]] == batch


def test_a_full_disk_stops_the_run_before_more_keys_and_loses_nothing(scratch):
    # The state folder is a small disk that only this script's processes see. The second step fills it.
    script = """
        "$@" 2> error; echo $? > code; cp f f-when-full
        rm "$DECKHAND_STATE/filler"
        run=$(deckhand list --json | grep -o '"run_id": *"[^"]*' | cut -d'"' -f4)
        deckhand resume "$run" --json > resumed
    """
    fill = f"cat /dev/zero > {scratch.state}/filler"
    # It does not fit the room that the write-ahead log has already.
    too_long = "x" * 200_000 + typing("echo b >> f")
    model = scratch.model(typing("echo a >> f"), typing(fill), too_long, DONE)
    small_disk = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--size",
        4 << 20,
        "--perms",
        "0700",
        "--tmpfs",
        scratch.state,
    ]
    run = [BIN / "deckhand", "run", "Task.", "--model", "openai/m", "--base-url", model.url]
    scratch.spawn(*small_disk, "sh", "-c", script, "sh", *run).wait()
    assert int(scratch.read("code")) not in (0, 101) and "full" in scratch.read("error"), scratch.read(
        "error"
    )
    assert scratch.read("f-when-full") == "a\n"
    assert json.loads(scratch.read("resumed"))["run_outcome"] == "completed" and scratch.read("f") == "a\nb\n"


def test_a_request_id_starts_one_run(scratch):
    model = scratch.model(typing("echo a >> f"), DONE)
    racers = [scratch.start_run(model, "--request-id", "once") for _ in range(3)]
    results = [racer.wait().expect("completed") for racer in racers]
    results.append(scratch.run(model, "--request-id", "once").expect("completed"))
    assert len({result["run_id"] for result in results}) == 1
    assert scratch.read("f") == "a\n" and len(model.requests) == 3


def test_list_pages_newest_first_and_filters_by_outcome(scratch):
    assert listed(scratch) == []
    model = scratch.model(DONE)
    ids = [scratch.run(model, "--max-steps", 1 + n % 2).json["run_id"] for n in range(5)]

    def pages(*flags):
        token = []
        while True:
            page = scratch.deckhand("list", "--json", "--page-size", 2, *flags, *token).ok().json
            yield [ids.index(run["run_id"]) for run in page["runs"]]
            if not page.get("next_page_token"):
                return
            token = ["--page-token", page["next_page_token"]]

    assert list(pages()) == [[4, 3], [2, 1], [0]]
    assert list(pages("--outcome", "incomplete")) == [[4, 2], [0]]
    assert list(pages("--outcome", "completed")) == [[3, 1]]
    assert list(pages("--outcome", "awaiting_confirm")) == [[]]
    table = scratch.deckhand("list").ok().stdout
    assert all(run_id in table for run_id in ids) and "max_steps" in table


@pytest.mark.parametrize(("flag", "value"), [("--outcome", "fine"), ("--page-token", "nonsense")])
def test_list_refuses_what_it_does_not_know(scratch, flag, value):
    assert_refused(scratch.deckhand("list", flag, value), flag.rpartition("-")[2])


def test_delete_removes_one_run_and_closes_its_terminal(scratch):
    kept = scratch.run(scratch.model(DONE)).json
    doomed = scratch.run(scratch.model(typing("echo $$ > shell")), "--max-steps", 1).json
    scratch.deckhand("delete", doomed["run_id"]).ok()
    assert listed(scratch) == [kept]
    assert_refused(scratch.deckhand("export", doomed["run_id"]), doomed["run_id"])
    until(lambda: not is_alive(int(scratch.read("shell"))), "the terminal to close")


def test_delete_by_age_spares_the_young_and_the_running(scratch):
    old, release = scratch.run(scratch.model(DONE)).json, threading.Event()
    model = scratch.model(NOOP, held(release, DONE))
    run = scratch.start_run(model)
    until(lambda: len(model.requests) == 2, "the run to be under way")
    scratch.deckhand("delete", "--older-than", "1h").ok()
    assert shown(scratch, old) == old
    scratch.deckhand("delete", "--older-than", "1ms").ok()
    release.set()
    assert [run.wait().expect("completed")] == listed(scratch)


def test_delete_needs_to_be_told_what(scratch):
    scratch.run(scratch.model(DONE))
    assert scratch.deckhand("delete").code == 2 and len(listed(scratch)) == 1
