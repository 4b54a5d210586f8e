"""Copying files into a run and out of it."""

import os
import threading
from itertools import count

import pytest
from harness import BIN, UNPRIVILEGED
from scripted_model import DONE

from .readings import go_on, told
from .scripts import typing


def test_files_go_in_before_the_setup_and_come_out_at_the_end(scratch):
    source, out = scratch.home / "project", scratch.home / "out"
    (source / "bin").mkdir(parents=True)
    (source / "bin/tool").write_text("echo n$((6*7))\n")
    (source / "bin/tool").chmod(0o755)
    model = scratch.model(typing("mkdir made; ./tool > made/answer"), DONE)
    flags = ["--copy-in", f"{source}:in", "--setup", "cp in/project/bin/tool .", "--copy-out", f"made:{out}"]
    scratch.run(model, *flags).expect("completed")
    assert (out / "made/answer").read_text() == "n42\n"


def test_a_resume_copies_out_again_and_a_fork_does_not(scratch):
    out = scratch.home / "out"
    model = scratch.model(*(typing(f"echo {n} >> f") for n in range(3)), DONE)
    first = scratch.run(model, "--copy-out", f"f:{out}", "--max-steps", 1).json
    assert (out / "f").read_text() == "0\n"
    go_on(scratch, "resume", first, "--max-steps", 2)
    assert (out / "f").read_text() == "0\n1\n"
    go_on(scratch, "fork", first, "--max-steps", 9).expect("completed")
    assert (out / "f").read_text() == "0\n1\n"


def test_an_output_that_was_never_made_is_named(scratch):
    ended = scratch.run(scratch.model(DONE), "--copy-out", f"absent:{scratch.home}")
    assert ended.json["run_outcome"] == "completed" and "absent" in ended.stderr


def test_an_output_from_an_earlier_stop_is_not_passed_off_as_the_last(scratch):
    model = scratch.model(typing("touch f"), typing("rm f"), DONE)
    first = scratch.run(model, "--copy-out", f"f:{scratch.home}", "--max-steps", 1).json
    ended = go_on(scratch, "resume", first, "--max-steps", 9)
    assert ended.code == 1 and "not collected" in ended.stderr


def test_a_resume_can_name_another_output(scratch):
    model = scratch.model(typing("touch f g"), DONE)
    first = scratch.run(model, "--copy-out", f"f:{scratch.home}", "--max-steps", 1).json
    go_on(scratch, "resume", first, "--max-steps", 9, "--copy-out", f"g:{scratch.home}").expect("completed")
    assert (scratch.home / "g").exists()


def test_a_fork_is_prepared_again_only_as_far_as_it_differs(scratch):
    source, other = scratch.home / "f", scratch.home / "other"
    source.write_text("given\n")
    other.mkdir()
    model = scratch.model(typing("echo work >> f"), DONE)
    original = scratch.run(model, "--copy-in", source, "--setup", "echo first >> f").json
    go_on(scratch, "fork", original).expect("completed")
    go_on(scratch, "fork", original, "--setup", "echo second >> f").expect("completed")
    go_on(scratch, "fork", original, "--workdir", other).expect("completed")
    assert scratch.read("f") == "given\nfirst\nwork\nsecond\n"
    assert (other / "f").read_text() == "given\nfirst\n"


def test_a_folder_comes_out_while_its_log_grows_and_its_files_vanish(scratch):
    folder = scratch.work / "results"
    folder.mkdir()
    finished = {f"{letter}.txt": letter * 100_000 for letter in "abcxyz"}
    for name, text in finished.items():
        (folder / name).write_text(text)
    # Large, so that it grows while it is read.
    (folder / "log").write_bytes(b"line\n" * 1_000_000)
    stop = threading.Event()

    def keep_changing():
        with (folder / "log").open("ab", buffering=0) as log:
            for number in count():
                log.write(b"line\n")
                (folder / f"temporary-{number + 20}").touch()
                (folder / f"temporary-{number}").unlink(missing_ok=True)
                if stop.wait(0.001):
                    return

    changer = threading.Thread(target=keep_changing)
    changer.start()
    try:
        ended = scratch.run(scratch.model(DONE), "--copy-out", f"results:{scratch.home}")
    finally:
        stop.set()
        changer.join()
    ended.expect("completed")
    copy = scratch.home / "results"
    assert {name: (copy / name).read_text() for name in finished} == finished
    log = (copy / "log").read_bytes()
    assert len(log) >= 5_000_000 and (folder / "log").read_bytes().startswith(log)
    assert "results/log" in ended.stderr


def test_a_copy_goes_over_an_earlier_one_that_is_read_only(scratch):
    def write(word):
        unlock = "mkdir -p made/sub; chmod -R u+w made"
        return typing(f"{unlock}; echo {word} > made/sub/f; touch made/sub/{word}; chmod -R a-w made")

    def unprivileged(*arguments):
        return scratch.spawn(*UNPRIVILEGED, BIN / "deckhand", *arguments, "--json").wait()

    model = scratch.model(write("first"), write("second"), DONE)
    flags = ["--model", "openai/m", "--base-url", model.url, "--copy-out", f"made:{scratch.home}"]
    copy = scratch.home / "made/sub"
    try:
        ended = unprivileged("run", "Task.", *flags, "--confirm", "never", "--max-steps", 1)
        first = ended.expect("incomplete", "max_steps")
        assert (copy / "f").stat().st_mode & 0o222 == 0
        unprivileged("resume", first["run_id"], "--max-steps", 9).expect("completed")
        assert (copy / "f").read_text() == "second\n" and (copy / "second").exists()
    finally:
        # Or the scratch machine could not be removed.
        for folder, _, _ in os.walk(scratch.root):
            os.chmod(folder, 0o700)


def prepared_and_edited(scratch, *flags):
    """A run that has stopped after editing its input, and will next show what it has."""
    (scratch.home / "input").write_text("given\n")
    model = scratch.model(typing("echo edited >> input"), typing("echo has $(cat input prepared)."), DONE)
    preparation = ["--copy-in", scratch.home / "input", "--setup", "echo set-up >> prepared"]
    first = scratch.run(model, *preparation, "--max-steps", 1, *flags).expect("incomplete", "max_steps")
    return model, first


@pytest.mark.parametrize("image", ["empty", "populated"])
def test_a_fresh_sandbox_at_the_same_address_is_prepared_again(scratch, image):
    shipped = f"--dir {scratch.work}/shipped" if image == "populated" else ""
    sandbox = (
        "bwrap --dev-bind / / --unshare-pid --proc /proc --die-with-parent "
        f"--tmpfs {scratch.tmp} --tmpfs {scratch.work} {shipped} {BIN}/deckhand-executor stdio"
    )
    model, first = prepared_and_edited(scratch, "--executor", f"exec:{sandbox}", "--workdir", scratch.work)
    go_on(scratch, "resume", first, "--max-steps", 9).expect("completed")
    assert "has given set-up." in told(model, 2)


def test_the_same_folder_at_another_address_keeps_its_edits(scratch):
    model, first = prepared_and_edited(scratch, "--workdir", scratch.work)
    other = ["--executor", scratch.serve("executor").address]
    last = go_on(scratch, "resume", first, "--max-steps", 9, *other).expect("completed")
    assert last["session_id"] != first["session_id"]
    assert "has given edited set-up." in told(model, 2)
