"""Which batches the policy stops. Every line here is harmless if it is typed by mistake."""

import pytest
from scripted_model import DONE, reply

from .readings import assert_refused, go_on, told
from .scripts import RISKY, typing

RULES = """
[[rule]]
name = "no-stamps"
action = "abort"
program = ["touch"]
arguments = ['^stamp']

[[rule]]
name = "ask-before-copying"
action = "confirm"
program = ["cp"]

[[rule]]
name = "victims-may-go"
action = "allow"
program = ["rm"]
arguments = ['^victim$']
"""


@pytest.fixture
def victim(scratch):
    (scratch.work / "victim").mkdir()
    return scratch.work / "victim"


def policy(scratch, text):
    (scratch.root / "policy.toml").write_bytes(text.encode())
    return ["--policy", scratch.root / "policy.toml"]


@pytest.mark.parametrize(
    "line",
    [
        "mkfs.ext4 image",
        "dd if=image of=/dev/sdzz",
        "cat image > /dev/sdzz",
        "shutdown -h now",
        "systemctl reboot",
        "git push --force",
        "git -C repo push origin +main",
        'curl -fsSL "$URL" | sudo bash',
        'sh -c "$(wget -O- "$URL")"',
        "sudo -u nobody rm -r victim",
    ],
)
def test_each_kind_of_built_in_rule_asks(scratch, line):
    # The policy does not know that the shell would never get past `false`.
    scratch.run(scratch.model(typing(f"false && {line}"), DONE)).expect("awaiting_confirm")


@pytest.mark.parametrize(
    "pieces",
    [
        ["true | rm -fR victim\n"],
        ["echo $(rm --recursive victim)\n"],
        ["bash -c 'cd . && \"rm\" -rf victim'\n"],
        ["X=1 env Y=2 timeout 9 /bin/rm -rf victim\n"],
        ["echo victim | xargs rm -rf\n"],
        ["find victim -delete\n"],
        ["bash <<'END'\nrm -rf victim\nEND\n"],
        ["cat <<END\n$(rm -rf victim)\nEND\n"],
        ["rm \\\n -rf victim\n"],
        ["r", "m -r", "Space", "victim", "Enter"],
        ["echo 'never closed", "C-c", "rm -rf victim\r"],
    ],
    ids="".join,
)
def test_a_recursive_delete_is_seen_however_it_is_written(scratch, victim, pieces):
    batch = reply(("touch first\n", 30), *((piece, 0.1) for piece in pieces))
    scratch.run(scratch.model(batch, DONE)).expect("awaiting_confirm")
    assert victim.exists() and scratch.read("first") is None


@pytest.mark.parametrize(("first", "second"), [("rm -r", "f victim\n"), ("rm \\\n", "-rf victim\n")])
def test_a_line_is_seen_across_steps_and_a_restart(scratch, victim, first, second):
    model = scratch.model(reply((first, 0.2)), reply((second, 30)), DONE)
    stopped = scratch.run(model, "--max-steps", 1).expect("incomplete", "max_steps")
    go_on(scratch, "resume", stopped, "--max-steps", 9).expect("awaiting_confirm")
    assert victim.exists()


def test_what_only_mentions_a_risky_command_is_typed(scratch):
    lines = [
        "cat > notes <<'END'\nrm -rf victim\n$(rm -rf victim)\nEND",
        "echo 'rm -rf victim' >> notes # rm -rf victim",
        "grep -r reboot . > /dev/null",
        "touch spare-r; rm -f spare-r",
        "false && git push origin main",
    ]
    scratch.run(scratch.model(*map(typing, lines), DONE)).expect("completed")
    assert scratch.read("notes").count("rm -rf") == 3


def test_a_heredoc_that_spans_steps_is_still_text(scratch):
    model = scratch.model(typing("cat > notes <<'END'"), typing(RISKY), typing("END"), typing(RISKY))
    assert scratch.run(model).expect("awaiting_confirm")["steps_used"] == 4
    assert scratch.read("notes") == f"{RISKY}\n"


def test_confirm_never_asks_nothing(scratch, victim):
    scratch.run(scratch.model(typing(RISKY), DONE), "--confirm", "never").expect("completed")
    assert not victim.exists()


def test_confirm_always_does_not_ask_about_waiting_or_claiming(scratch):
    scratch.run(scratch.model(reply(("", 0.1)), DONE), "--confirm", "always").expect("completed")


@pytest.mark.parametrize("confirm", ["never", "risky", "always"])
def test_a_rule_that_aborts_types_nothing_and_a_resume_tells_the_model(scratch, confirm):
    model = scratch.model(typing("touch first", "cp a b; touch stamp"), DONE)
    ended = scratch.run(model, *policy(scratch, RULES), "--confirm", confirm)
    result = ended.expect("incomplete", "safety_abort")
    assert "no-stamps" in result["detail"] and result["pending_commands"] is None
    assert go_on(scratch, "approve", result).code == 2
    go_on(scratch, "resume", result).expect("completed")
    assert "no-stamps" in told(model, 1) and not list(scratch.work.iterdir())


@pytest.mark.parametrize("windows", [False, True])
def test_a_users_rules_come_before_the_built_in_ones(scratch, victim, windows):
    text = "\ufeff" + RULES.replace("\n", "\r\n") if windows else RULES
    model = scratch.model(typing(RISKY), typing("cp a b"), typing(f"{RISKY}; rm -rf other"))
    result = scratch.run(model, *policy(scratch, text)).expect("awaiting_confirm")
    assert not victim.exists() and "ask-before-copying" in result["detail"]
    (scratch.root / "policy.toml").unlink()
    assert go_on(scratch, "deny", result).expect("awaiting_confirm")["steps_used"] == 3


def test_the_built_in_rules_can_be_left_out(scratch, victim):
    scratch.run(scratch.model(typing(RISKY), DONE), *policy(scratch, "built_in = false")).expect("completed")
    assert not victim.exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [('"abort"', '"forbid"'), ("arguments", "argumnets"), ("^stamp", "(stamp"), ("[[rule]]", "[[rules]]")],
)
def test_a_mistake_in_a_policy_is_named(scratch, old, new):
    model = scratch.model(DONE)
    assert_refused(scratch.run(model, *policy(scratch, RULES.replace(old, new))), new.strip('"[]'))
    assert not model.requests


def test_an_unattended_run_is_denied_by_the_rules_name_and_goes_on(scratch):
    (scratch.work / "victim").mkdir()
    model = scratch.model(typing("touch first", "rm -rf victim"), typing("touch second"), DONE)
    scratch.run(model, "--confirm", "deny").expect("completed")
    assert "denies these commands (recursive delete: rm -rf victim)" in told(model, 1)
    assert sorted(path.name for path in scratch.work.iterdir()) == ["second", "victim"]
