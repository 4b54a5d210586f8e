"""Copying files into a run and out of it."""

from scripted_model import DONE

from .readings import go_on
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
