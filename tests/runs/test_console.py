"""What the command line prints: progress, warnings, text that is not its own, help and completions."""

import json
import re
import subprocess
import threading

import pytest
from harness import BIN, until
from scripted_model import DONE

from .readings import assert_refused, await_file, go_on, listed
from .screen import Screen
from .scripts import BLOCK, NOOP, RISKY, held, typing

COMMANDS = [
    "run",
    "resume",
    "approve",
    "deny",
    "fork",
    "replay",
    "list",
    "show",
    "watch",
    "cancel",
    "delete",
    "export",
    "batch",
    "report",
    "tell",
    "doctor",
    "resolve",
    "completions",
    "serve",
]

# A title, a clipboard write, a cleared screen in 7 and 8 bits, a backspace, a bell, and right-to-left text.
HOSTILE = "<\x1b]0;title\x07\x1b]52;c;aGk=\x1b\\\x1b[3J\x9b3J\x08\u202e>"
TRACES = re.compile("\x1b]|\x1b\\\\|\x1b\\[3J|[\x07\x08\x9b\u202e]")

KEY = "sk-proj-8f3Kq9ZxV2mN7bR4tY6wE1uI5oP0aS"
WITH_KEY = {"OPENAI_API_KEY": KEY}


def warnings(stderr):
    return [line.removeprefix("warning: ") for line in stderr.splitlines() if line.startswith("warning: ")]


def test_on_a_terminal_each_step_is_shown_as_it_happens(scratch):
    model = scratch.model(typing("echo n$((6*7))"), typing(BLOCK))
    screen = Screen(scratch, "run", "Task.", "--model", "openai/m", "--base-url", model.url, "--max-steps", 2)
    for text in ("Go on.", "echo n$((6*7))", "n42", "touch started", "tokens"):
        screen.await_text(text)
    (scratch.work / "go").touch()
    assert screen.wait() == 3
    assert "incomplete" in screen.text and f"deckhand resume {listed(scratch)[0]['run_id']}" in screen.text


def test_progress_goes_to_stderr_and_is_plain_in_a_pipe(scratch):
    model = scratch.model(typing("echo n$((6*7))"), DONE)
    ended = scratch.deckhand("run", "Task.", "--model", "openai/m", "--base-url", model.url).ok()
    assert "n42" in ended.stderr and "n42" not in ended.stdout and "completed" in ended.stdout
    assert not re.search("[\x1b\r]", ended.stdout + ended.stderr)


def test_no_escape_sequence_of_anothers_reaches_the_terminal(scratch):
    def hostile(keystrokes):
        commands = [{"keystrokes": keystrokes, "duration": 30}]
        text = json.dumps({"analysis": HOSTILE, "plan": HOSTILE, "commands": commands})
        return {"text": text, "message": {"reasoning_content": HOSTILE}}

    (scratch.work / "hostile").write_text(HOSTILE)
    refusal = {"status": 400, "text": HOSTILE}
    model = scratch.model(hostile("cat hostile\n"), HOSTILE, hostile(f"{RISKY} '{HOSTILE}'\n"), refusal)
    flags = [
        "--model",
        "openai/m",
        "--base-url",
        model.url,
        "--label",
        f"k={HOSTILE}",
        "--check",
        "cat hostile",
    ]
    (scratch.work / "tasks.jsonl").write_text(
        json.dumps({"task": HOSTILE, "id": HOSTILE, "setup": "cat hostile; false"})
    )

    def on_screen(*arguments, answer=None):
        screen = Screen(scratch, *arguments)
        if answer:
            screen.await_text("[y")
            screen.press(answer)
        screen.wait()
        assert screen.text and not TRACES.search(screen.text), (arguments[0], screen.text)
        return screen.text

    assert "title" in on_screen("run", HOSTILE, *flags, "--confirm", "risky", answer="n\r")
    run_id = listed(scratch)[0]["run_id"]
    on_screen("batch", "tasks.jsonl", *flags[:4])
    on_screen("show", HOSTILE)
    on_screen("list")
    for arguments in (["show"], ["show", "--json"], ["watch"], ["watch", "--json"], ["export"]):
        on_screen(*arguments, run_id)
    for form in ("cast", "html"):
        on_screen("export", run_id, "--format", form)


def test_watch_follows_a_run_from_another_process_and_ends_with_its_code(scratch):
    run = scratch.start_run(
        scratch.model(typing("echo n$((6*7))"), typing(f"{BLOCK}; echo m$((6*7))")), "--max-steps", 2
    )
    await_file(scratch, "started")
    run_id = listed(scratch)[0]["run_id"]
    watcher = Screen(scratch, "watch", run_id)
    watcher.await_text("n42")
    (scratch.work / "go").touch()
    assert watcher.wait() == run.wait().code == 3 and "m42" in watcher.text
    late = scratch.deckhand("watch", run_id, "--cursor", 6)
    assert "n42" not in late.stderr and "m42" in late.stderr


def test_a_warning_is_printed_once_as_soon_as_it_is_known_and_is_in_the_result(scratch):
    release = threading.Event()
    run = scratch.start_run(scratch.model(held(release, DONE)), task=f"Use {KEY}.", env=WITH_KEY)
    until(lambda: warnings(run.stderr), "the warning, while the model thinks")
    release.set()
    ended = run.wait()
    (warning,) = ended.expect("completed")["warnings"]
    assert warnings(ended.stderr) == [warning] and KEY not in warning


@pytest.mark.parametrize("verb", ["resume", "fork"])
def test_a_warning_about_a_message_is_printed(scratch, verb):
    first = scratch.run(scratch.model(NOOP, DONE), "--max-steps", 1, env=WITH_KEY)
    assert "warnings" not in first.json and not warnings(first.stderr)
    ended = go_on(scratch, verb, first.json, "--max-steps", 9, "--message", f"Use {KEY}.", env=WITH_KEY)
    assert warnings(ended.stderr) == ended.expect("completed")["warnings"]


def test_a_batch_prints_each_runs_warning_once_with_its_id(scratch):
    (scratch.work / "tasks.jsonl").write_text(json.dumps({"task": f"Use {KEY}."}))
    flags = ["--model", "openai/m", "--base-url", scratch.model(DONE).url, "--attempts", 2, "--json"]
    flags.append("--sandbox")
    ended = scratch.deckhand("batch", "tasks.jsonl", *flags, env=WITH_KEY).ok()
    expected = [f"run {run['run_id']}: {run['warnings'][0]}" for run in ended.json["runs"]]
    assert sorted(warnings(ended.stderr)) == sorted(expected)


def test_cancel_prints_the_run_once_it_has_stopped(scratch):
    run = scratch.start_run(scratch.model(typing(BLOCK)))
    await_file(scratch, "started")
    cancelled = scratch.deckhand("cancel", listed(scratch)[0]["run_id"], "--json").ok()
    assert cancelled.json["run_outcome"] == "cancelled"
    run.wait().expect("cancelled")


@pytest.mark.parametrize(("turn", "outcome"), [(DONE, "completed"), ({"status": 400}, "failed")])
def test_cancel_says_that_the_run_had_already_ended(scratch, turn, outcome):
    result = scratch.run(scratch.model(turn)).json
    ended = scratch.deckhand("cancel", result["run_id"], "--json").ok()
    (warning,) = warnings(ended.stderr)
    assert ended.json == result and f"had already ended as {outcome}" in warning


def test_watch_terminal_and_the_cast_give_the_raw_output(scratch):
    result = scratch.run(scratch.model(typing(r"printf '\e[31mred\e[0m\n'"), DONE)).json
    assert "\x1b[31mred" in scratch.deckhand("watch", result["run_id"], "--terminal").stdout
    cast = scratch.deckhand("export", result["run_id"], "--format", "cast").ok().stdout
    header, *events = map(json.loads, cast.splitlines())
    assert (header["version"], header["width"], header["height"]) == (2, 160, 40)
    assert "\x1b[31mred" in "".join(data for _, kind, data in events if kind == "o")
    assert sum(kind == "m" for _, kind, _ in events) == 3 and events == sorted(
        events, key=lambda event: event[0]
    )


def test_help_lists_every_command_and_gives_examples(scratch):
    overview = scratch.deckhand("--help").ok().stdout
    assert all(re.search(rf"^ +{command} ", overview, re.MULTILINE) for command in COMMANDS)
    for command in ("run", "resume", "approve", "deny", "fork", "batch", "export", "replay"):
        examples = scratch.deckhand(command, "--help").ok().stdout.partition("Example")[2]
        assert f"deckhand {command}" in examples, command


@pytest.mark.parametrize("command", ["run", "replay", "list", "watch", "export", "batch"])
def test_every_flag_but_a_filter_and_the_tasks_file_has_a_variable(scratch, command):
    text = scratch.deckhand(command, "--help").ok().stdout
    flags = set(re.findall(r"^ {2,6}(?:-\w, )?--([\w-]+)", text, re.MULTILINE))
    flags -= {"help", "version", "task-file"}
    if command in ("list", "export"):
        flags -= {"outcome", "active", "grade", "label", "batch", "model", "owner", "search"}
    assert flags
    assert {flag for flag in flags if f"DECKHAND_{flag.upper().replace('-', '_')}" not in text} == set()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("re", {"resume", "replay", "report", "resolve"}),
        ("run --max-c", {"--max-cost", "--max-command-time"}),
        ("run --dialect x", {"xml"}),
    ],
)
def test_bash_completes_commands_flags_and_values(words, expected):
    script = f"""
        source <({BIN}/deckhand completions bash)
        COMP_WORDS=(deckhand {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _deckhand deckhand "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"
    """
    assert set(subprocess.check_output(["bash", "-c", script], text=True).split()) == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_every_command(scratch, shell):
    script = scratch.deckhand("completions", shell).ok().stdout
    assert all(word in script for word in [*COMMANDS, "max-steps"])


def test_an_unknown_shell_is_refused(scratch):
    assert_refused(scratch.deckhand("completions", "csh"), "csh", "bash")
