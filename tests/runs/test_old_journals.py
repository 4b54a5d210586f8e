"""Every version opens and resumes the journals of the versions before it.

`journals/VERSION.sql` is a dump of one, and is never changed.
"""

from pathlib import Path

import pytest
from scripted_model import DONE

from .readings import agent_steps, assert_calls_are_answered, compactions, database, exported, go_on, listed
from .scripts import RISKY, in_order, tools, typing, with_ids

JOURNALS = Path(__file__).with_name("journals")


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
