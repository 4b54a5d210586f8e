"""The journal: its privacy, its faults, and listing and deleting what it holds."""

import json
import threading

import pytest
from harness import BIN, is_alive, until
from scripted_model import DONE

from .readings import assert_refused, database, go_on, listed, shown
from .scripts import NOOP, held, typing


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


def test_a_locked_journal_stops_the_run_before_more_keys(scratch):
    release = threading.Event()
    model = scratch.model(typing("echo a >> f"), held(release, typing("echo b >> f")), DONE)
    run = scratch.start_run(model)
    until(lambda: len(model.requests) == 2, "the second call")
    with database(scratch) as journal:
        journal.execute("BEGIN EXCLUSIVE")
        release.set()
        ended = run.wait()
    assert ended.code not in (0, 101) and "locked" in ended.stderr, ended
    assert scratch.read("f") == "a\n"
    go_on(scratch, "resume", listed(scratch)[0]).expect("completed")
    assert scratch.read("f") == "a\nb\n"


def test_a_full_disk_stops_the_run_before_more_keys_and_loses_nothing(scratch):
    # The state folder is a small disk that only this script's processes see. The second step fills it.
    script = """
        "$@" 2> error; echo $? > code; cp f f-when-full
        rm "$DECKHAND_STATE/filler"
        run=$(deckhand list --json | grep -o '"run_id": *"[^"]*' | cut -d'"' -f4)
        deckhand resume "$run" --json > resumed
    """
    fill = f"cat /dev/zero > {scratch.state}/filler"
    model = scratch.model(typing("echo a >> f"), typing(fill), "x" * 50_000 + typing("echo b >> f"), DONE)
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
