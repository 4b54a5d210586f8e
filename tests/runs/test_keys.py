"""A key goes to its model's endpoint and nowhere else."""

import hashlib
import re
from itertools import product
from pathlib import Path

import pytest
from scripted_model import DONE

from .protocols import PROTOCOLS
from .readings import assert_refused, go_on, told
from .scripts import in_order, typing

KEY = "sk-test-0a1b2c3d4e5f60718293"


def assert_nowhere(scratch, *results):
    """Looks in every export, and then in every file: the journal, the logs and all that was printed."""
    for result in results:
        for form in ("atif", "linear", "cast", "html"):
            scratch.deckhand("export", result["run_id"], "--format", form, "--output", f"export.{form}").ok()
    files = [path for path in scratch.root.rglob("*") if path.is_file()]
    assert scratch.state / "journal.db" in files
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
def test_a_key_that_the_provider_quotes_is_left_nowhere(scratch, protocol):
    errors = [
        {**protocol.error(status, f"Bad key {KEY}."), "headers": {"Retry-After": "0"}}
        for status in (500, 401)
    ]
    model = scratch.model(in_order(protocol.answer(typing("true")), *errors))
    env = {protocol.variable: KEY, "RUST_LOG": "trace", "DECKHAND_LOG": "trace"}
    ended = scratch.run(model, "--trajectory", "t.json", name=protocol.model, env=env)
    result = ended.expect("failed", "key_refused")
    assert protocol.key(model.requests[0]) == KEY and "Bad key" in result["detail"]
    assert_nowhere(scratch, result)


def test_no_key_or_token_is_in_the_shell_or_the_processes_above_it(scratch):
    model = scratch.model(typing("env", "echo $$ > shell"), DONE)
    env = {protocol.variable: KEY for protocol in PROTOCOLS} | {
        "DECKHAND_TOKEN": KEY,
        "MINE": KEY,
        "PLAIN": "shown",
    }
    result = scratch.run(model, "--header", "X-Mine: env:MINE", "--keep", env=env).expect("completed")
    assert "PLAIN=shown" in told(model, 1) and model.requests[0].headers["x-mine"] == KEY
    assert_nowhere(scratch, result)

    (executor,) = scratch.detached_executors()
    line = [int(scratch.read("shell"))]
    while line[-1] != executor:
        line.append(int(re.search(r"PPid:\s*(\d+)", Path(f"/proc/{line[-1]}/status").read_text())[1]))
    for pid, part in product(line, ("environ", "cmdline")):
        assert KEY.encode() not in Path(f"/proc/{pid}/{part}").read_bytes()


def test_a_key_that_the_terminal_prints_from_a_file_is_not_recorded(scratch):
    (scratch.home / "dotenv").write_text(f"OPENAI_API_KEY={KEY}\n")
    model = scratch.model(typing("cat ~/dotenv"), DONE)
    result = scratch.run(model, "--check", "cat ~/dotenv", env={"OPENAI_API_KEY": KEY}).expect("completed")
    (scratch.home / "dotenv").unlink()
    assert "OPENAI_API_KEY=[redacted]" in told(model, 1)
    assert_nowhere(scratch, result)


def test_a_resume_reads_its_keys_afresh(scratch):
    model = scratch.model(DONE)
    flags = ["--max-steps", 1, "--header", "X-Mine: env:MINE"]
    first = scratch.run(model, *flags, env={"OPENAI_API_KEY": KEY, "MINE": KEY}).json
    assert_refused(go_on(scratch, "resume", first, "--max-steps", 2), "MINE")
    env = {"OPENAI_API_KEY": "second-key", "MINE": "second-header"}
    go_on(scratch, "resume", first, "--max-steps", 2, env=env).expect("completed")
    headers = model.requests[1].headers
    assert (headers["authorization"], headers["x-mine"]) == ("Bearer second-key", "second-header")


@pytest.mark.parametrize("header", ["Authorization: Bearer", "x-api-key:"])
def test_a_key_written_into_a_header_is_refused_since_settings_are_stored(scratch, header):
    ended = scratch.run(scratch.model(DONE), "--header", f"{header} {KEY}")
    assert_refused(ended, "env:")
    assert KEY not in ended.stderr


def test_a_password_in_a_base_url_is_refused_since_settings_are_stored(scratch):
    url = scratch.model(DONE).url.replace("//", f"//user:{KEY}@")
    ended = scratch.deckhand("run", "Task.", "--model", "openai/m", "--base-url", url)
    assert_refused(ended)
    assert KEY not in ended.stderr


def test_help_does_not_print_the_values_of_variables(scratch):
    env = dict.fromkeys(["DECKHAND_TOKEN", "DECKHAND_EXECUTOR_TOKEN", "DECKHAND_DATABASE_URL"], KEY)
    for command in (["run"], ["list"], ["serve", "agent"], ["serve", "executor"]):
        assert KEY not in scratch.deckhand(*command, "--help", env=env).ok().stdout


def test_a_key_does_not_follow_a_redirect(scratch):
    elsewhere = scratch.model({"status": 400})
    model = scratch.model({"status": 307, "headers": {"Location": f"{elsewhere.url}/messages"}})
    scratch.run(model, "--llm-retries", 0, name="anthropic/m", env={"ANTHROPIC_API_KEY": KEY})
    assert model.requests and not any(KEY in str(request.headers) for request in elsewhere.requests)


def test_a_shared_service_sends_its_key_only_where_its_operator_said(scratch):
    named, other, executor = (
        scratch.model(typing("env"), DONE),
        scratch.model(DONE),
        scratch.serve("executor"),
    )
    flags = ["--executor", executor.address, "--endpoint", f"openai={named.url},key=TEAM_KEY"]
    agent = scratch.serve("agent", *flags, env={"TEAM_KEY": KEY, "ANTHROPIC_API_KEY": KEY})
    client, env = ["--server", agent.address], {"DECKHAND_STATE": None}

    result = scratch.run(named, *client, env=env).expect("completed")
    assert named.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert_refused(scratch.run(other, *client, env=env))
    assert_refused(scratch.run(other, *client, name="anthropic/m", env=env))
    assert_refused(go_on(scratch, "fork", result, *client, "--base-url", other.url, env=env))
    assert_refused(
        go_on(scratch, "resume", result, *client, "--base-url", other.url, "--message", "On.", env=env)
    )
    assert_refused(scratch.run(named, *client, "--header", "X-Copy: env:TEAM_KEY", env=env))
    assert not other.requests and len(named.requests) == 3
    assert_nowhere(scratch, result)


@pytest.mark.parametrize("flag", ["--env", "--setup", "--check"])
def test_a_key_meant_for_the_shell_is_refused(scratch, flag):
    assert_refused(scratch.run(scratch.model(DONE), flag, f"A={KEY}", env={"SHOP_API_KEY": KEY}), flag)
    assert_nowhere(scratch)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--extra-body", f'{{"api_key": "{KEY}"}}'),
        ("--executor", f"exec:env A={KEY} deckhand-executor stdio"),
    ],
    ids=["--extra-body", "--executor"],
)
def test_a_key_in_a_stored_setting_is_refused(scratch, flag, value):
    assert_refused(scratch.run(scratch.model(DONE), flag, value, env={"OPENAI_API_KEY": KEY}), flag)
    assert_nowhere(scratch)


@pytest.mark.parametrize(
    ("variable", "value", "flags"),
    [
        ("OPENAI_API_KEY", "sk-no-key-required", []),
        ("TEAM", "platform-engineering", ["--header", "X-Team: env:TEAM"]),
    ],
    ids=["placeholder", "plain header"],
)
def test_what_is_no_credential_stays_in_the_task_and_the_keystrokes(scratch, variable, value, flags):
    model = scratch.model(typing(f"echo {value} > f"), DONE)
    ended = scratch.run(model, *flags, task=f"Write {value} down.", env={variable: value})
    result = ended.expect("completed")
    assert value in str(model.requests[0].headers) and f"Write {value} down." in told(model, 0)
    assert scratch.read("f") == f"{value}\n" and not result.get("warnings")
    assert "[redacted]" not in scratch.deckhand("export", result["run_id"]).ok().stdout


def test_a_key_in_a_task_or_a_message_is_removed_with_a_warning(scratch):
    model = scratch.model(DONE)
    env = {"OPENAI_API_KEY": KEY}
    started = scratch.run(model, task=f"Use {KEY} first.", env=env)
    result = started.expect("completed")
    assert "key was removed from the task" in started.stderr and "Use [redacted] first." in told(model, 0)
    resumed = go_on(scratch, "resume", result, "--message", f"Use {KEY} again.", env=env)
    resumed.expect("completed")
    assert "key was removed from the message" in resumed.stderr and "Use [redacted] again." in told(model, 2)
    assert_nowhere(scratch, result)


@pytest.mark.parametrize("confirm", ["never", "always"])
def test_a_key_in_keystrokes_is_typed_as_written_and_stored_nowhere(scratch, confirm):
    # The shell's own history is no file of Deckhand's.
    model = scratch.model(typing(f"unset HISTFILE; printf %s {KEY} | sha256sum > digest"), DONE)
    env = {"OPENAI_API_KEY": KEY}
    ended = scratch.run(model, "--confirm", confirm, "--trajectory", "t.json", env=env)
    if confirm == "always":
        ended = go_on(scratch, "approve", ended.expect("awaiting_confirm"), env=env)
    result = ended.expect("completed")
    assert scratch.read("digest").split()[0] == hashlib.sha256(KEY.encode()).hexdigest()
    assert_nowhere(scratch, result)


def test_a_process_without_the_key_does_not_type_its_stand_in(scratch):
    model = scratch.model(typing(f"echo {KEY} > never"), DONE)
    waiting = scratch.run(model, "--confirm", "always", env={"SHOP_API_KEY": KEY}).expect("awaiting_confirm")
    go_on(scratch, "approve", waiting).expect("completed")
    assert scratch.read("never") is None and "holds a key" in told(model, 1)
