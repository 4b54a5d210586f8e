"""What a checkpoint holds, what it costs, and what a fork gets of it."""

import random
import threading

import pytest
from harness import until
from scripted_model import DONE

from ..readings import go_on, listed, news, told
from ..scripts import held, typing
from .driving import (
    SANDBOX,
    apply,
    changed,
    output_in_fork,
    run_steps,
    steps,
    stored_bytes,
    tree,
    write,
)

MIB = 1 << 20
PLAIN = ("--checkpoint", "on")


def test_a_fork_has_the_folder_and_the_variables_of_its_step_but_no_process(scratch):
    lines = ["mkdir d; cd d; export A='it'\\''s' B=1; LOCAL=1; unset GIVEN; sleep 600 &", "cd ..; export B=2"]
    result = run_steps(scratch, *lines, flags=(*SANDBOX, "--env", "GIVEN=1"))
    line = 'echo "$PWD $A $B [$LOCAL$GIVEN]"; jobs'
    assert output_in_fork(scratch, result, 1, line) == [f"{scratch.work}/d it's 1 []"]
    assert output_in_fork(scratch, result, 2, line) == [f"{scratch.work} it's 2 []"]
    model = steps(scratch)
    go_on(scratch, "fork", result, "--base-url", model.url).expect("completed")
    assert "These programs were running, and are gone: sleep." in news(model.requests[0])


@pytest.mark.parametrize("flags", [SANDBOX, PLAIN], ids=["sandbox", "checkpoint on"])
def test_no_change_is_missed_after_steps_that_changed_nothing(scratch, flags):
    write(scratch.work, {"d/a": "1\n", "d/b": "", "c": ""})
    changes = {
        "echo 2 > d/a; touch -r c d/a": ["d/a"],
        "echo 3 1<> d/a; touch -r c d/a": ["d/a"],
        "mv d/b d/e": ["d/b", "d/e"],
        "chmod +x d/e": ["d/e"],
        "rm c": ["c"],
    }
    lines = [line for change in changes for line in [change, "sleep 0.02", "sleep 0.02"]]
    run_id = run_steps(scratch, *lines, flags=flags)["run_id"]
    for number, paths in enumerate(changes.values()):
        files = scratch.deckhand("diff", run_id, "--step", 3 * number + 1, "--json").json["files"]
        assert [file["path"] for file in files] == paths


def test_an_inherited_variable_is_never_stored(scratch):
    run_steps(scratch, "export MINE=exported-here", flags=PLAIN, env={"SOME_TOKEN": "inherited-value"})
    stored = b"".join(path.read_bytes() for path in scratch.state.rglob("*") if path.is_file())
    assert b"exported-here" in stored and b"inherited-value" not in stored


def test_nothing_is_stored_twice(scratch):
    (scratch.work / "seed").write_bytes(random.Random(0).randbytes(8 * MIB))
    lines = ["cp seed a", "cp a b; mv a c", "{ echo first; cat b; } > d", "touch b"]
    original = run_steps(scratch, *lines)
    assert 8 * MIB < stored_bytes(scratch) < 9 * MIB
    other = run_steps(scratch, "cp seed e")
    output_in_fork(scratch, original, 2, "cp b f")
    assert stored_bytes(scratch) < 9 * MIB

    scratch.deckhand("delete", original["run_id"]).ok()
    assert output_in_fork(scratch, other, 1, "cmp seed e && echo same") == ["same"]
    for run in listed(scratch):
        scratch.deckhand("delete", run["run_id"]).ok()
    assert stored_bytes(scratch) == 0


def test_a_file_that_is_being_written_is_taken_as_it_stands_and_marked(scratch):
    result = run_steps(
        scratch, "(echo half; exec sleep 600) > log & until [ -s log ]; do :; done; echo 1 > whole"
    )
    assert {file["path"]: file["unsettled"] for file in result["changes"]["files"]} == {
        "log": True,
        "whole": False,
    }
    assert "log was being written" in scratch.deckhand("diff", result["run_id"]).ok().stderr
    assert output_in_fork(scratch, result, 1, "cat log") == ["half"]


def test_past_the_limit_the_run_goes_on_and_says_that_it_cannot_be_rewound(scratch):
    flags = (*SANDBOX, "--checkpoint-limit", "1Mi")
    result = run_steps(scratch, "echo 1 > a", "head -c 2M /dev/urandom > large", "echo 2 > a", flags=flags)
    (warning,) = result["warnings"]
    assert "can no longer be rewound" in warning and "--checkpoint-limit" in warning
    assert result["checkpoint_step"] == 1
    refused = apply(scratch, result)
    assert refused.code != 0 and "--checkpoint-limit" in refused.stderr and tree(scratch.work) == {}

    model = steps(scratch)
    fork = go_on(scratch, "fork", result, "--base-url", model.url).expect("completed")
    assert "those of step 1" in fork["warnings"][0] and "echo 2 > a" in news(model.requests[0])

    assert "warnings" not in go_on(scratch, "resume", result, "--checkpoint-limit", "9Mi").expect("completed")
    apply(scratch, result).ok()
    assert scratch.read("a") == "2\n"


def test_a_run_that_comes_back_under_the_limit_can_be_rewound_again(scratch):
    flags = (*SANDBOX, "--checkpoint-limit", "1Mi")
    result = run_steps(scratch, "echo 1 > a; head -c 2M /dev/zero > large", "rm large", flags=flags)
    assert "warnings" not in result and changed(result) == {"a": "added"}


def test_a_fork_on_a_folder_that_has_changed_is_not_passed_off_as_exact(scratch):
    write(scratch.work, {"base": "old\n"})
    result = run_steps(scratch, "echo 1 > a")
    assert "warnings" not in go_on(scratch, "fork", result).expect("completed")
    write(scratch.work, {"base": "new\n"})
    model = steps(scratch)
    fork = go_on(scratch, "fork", result, "--at-step", 1, "--base-url", model.url).expect("completed")
    assert "not exactly those of step 1" in fork["warnings"][0] and "may differ" in news(model.requests[0])


def test_with_no_sandbox_a_fork_goes_into_a_new_folder_and_leaves_the_users_alone(scratch):
    write(scratch.work, {"base": "0\n"})
    result = run_steps(scratch, "echo 1 >> base", "echo 2 >> base", flags=PLAIN)
    folder, *lines = output_in_fork(scratch, result, 1, "pwd; echo 3 >> base; cat base")
    assert lines == ["0", "1", "3"] and folder != str(scratch.work)
    assert scratch.read("base") == "0\n1\n2\n"
    empty = scratch.root / "empty"
    assert output_in_fork(scratch, result, 0, "pwd; cat base", "--workdir", empty) == [str(empty), "0"]


def test_with_no_sandbox_a_resume_keeps_the_files_of_its_own_folder(scratch):
    model = scratch.model(typing("export X=1; echo 1 > a"), typing("echo $X $(cat a b) $PWD"), DONE)
    result = scratch.run(model, *PLAIN, "--max-steps", 1, "--release-terminal").json
    write(scratch.work, {"b": "mine"})
    go_on(scratch, "resume", result, "--max-steps", 9).expect("completed")
    assert f"1 1 mine {scratch.work}" in told(model, 2)


def test_a_checkpoint_is_taken_while_the_model_thinks(scratch):
    release = threading.Event()
    model = scratch.model(typing("head -c 1M /dev/urandom > a"), held(release, DONE))
    run = scratch.start_run(model, *SANDBOX)
    until(lambda: len(model.requests) == 2 and stored_bytes(scratch) >= MIB, "the checkpoint")
    release.set()
    run.wait().expect("completed")
