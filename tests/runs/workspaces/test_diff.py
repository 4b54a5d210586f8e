"""`deckhand diff`, and the list that ends a sandboxed run."""

import shutil
import subprocess

import pytest
from scripted_model import DONE

from ..readings import assert_refused
from .driving import SANDBOX, apply, run_steps, steps, tree, write


def diff(scratch, result, *flags):
    return scratch.deckhand("diff", result["run_id"], *flags)


@pytest.mark.parametrize("program", [["git", "apply"], ["patch", "-p1"]], ids=["git", "patch"])
def test_the_diff_makes_the_same_files_as_apply(scratch, program):
    write(
        scratch.work,
        {"a": "1\n2\n3\n", "gone": "x\n", "run": "#!/bin/sh\n", "d/e": "e\n", "crlf": "a\r\nb\r\n"},
    )
    copy = shutil.copytree(scratch.work, scratch.root / "copy")
    lines = [
        "sed -i s/2/two/ a; rm gone; chmod +x run; mv d f; ln -s a link; printf 'c\\r\\n' >> crlf",
        r"printf 'no end' > 'a space'; printf '\377\n' > $'not\xffutf8'; echo 1 > $'new\nline'; touch empty",
    ]
    result = run_steps(scratch, *lines)
    printing = ["deckhand", "diff", result["run_id"]]
    patch = subprocess.run(printing, env=scratch.env, capture_output=True, check=True).stdout
    subprocess.run(program, input=patch, cwd=copy, check=True)
    apply(scratch, result).ok()
    assert tree(copy) == tree(scratch.work)


@pytest.mark.parametrize("flags", [SANDBOX, ("--checkpoint", "on")], ids=["sandbox", "checkpoint on"])
def test_a_step_has_a_diff_of_its_own(scratch, flags):
    write(scratch.work, {"a": "0\n", "b": "0\n"})
    result = run_steps(scratch, "echo 1 > a", "echo 2 > a; touch b; echo > c", "rm c", flags=flags)
    assert diff(scratch, result).ok().stdout.splitlines()[-2:] == ["-0", "+2"]
    assert diff(scratch, result, "--names-only").ok().stdout == "M a\n"
    assert diff(scratch, result, "--step", 2, "--names-only").ok().stdout == "M a\nA c\n"
    assert "-1\n+2\n" in diff(scratch, result, "--step", 2, "--json").ok().json["patch"]
    assert diff(scratch, result, "--step", 4).ok().stdout == ""
    assert_refused(diff(scratch, result, "--step", 6), "5 steps")


def test_a_binary_or_large_file_is_named_and_spoils_no_patch(scratch):
    result = run_steps(scratch, r"printf 'a\0' > binary; yes | head -c 5M > large; echo 1 > text")
    printed = diff(scratch, result).ok()
    assert "lacks binary and large files: binary, large" in printed.stderr
    subprocess.run(["git", "apply"], input=printed.stdout, text=True, cwd=scratch.work, check=True)
    assert list(tree(scratch.work)) == ["text"]


def test_a_run_ends_by_listing_its_changes_and_what_to_do_next(scratch):
    write(scratch.work, {"a": "", "b": ""})
    model = steps(scratch, r"echo 1 > a; rm b; mkdir d; touch $'\e[2Jc' /tmp/elsewhere")
    ended = scratch.deckhand("run", "Edit.", "--model", "openai/m", "--base-url", model.url, *SANDBOX).ok()
    listing = [
        line.removeprefix("  changed").strip() for line in ended.stdout.split("used")[1].splitlines()[1:]
    ]
    assert listing[:4] == [r'A "\033[2Jc"', "M a", "D b", "A d/"]
    assert "1 path outside the workdir" in listing[4]
    assert "deckhand diff" in listing[5] and "deckhand apply" in listing[6]


def test_a_run_with_no_checkpoints_has_no_diff(scratch):
    result = scratch.run(scratch.model(DONE)).json
    for verb in ["diff", "apply"]:
        assert_refused(scratch.deckhand(verb, result["run_id"]), "no checkpoints", "--sandbox")
