"""`deckhand replay` types a recorded run again, with no model and no key."""

import json

import pytest
from scripted_model import DONE

from .readings import agent_steps, assert_refused, exported, go_on, observation
from .scripts import RISKY, in_dialect, typing


def recorded(minor: int, *batches: list[str]) -> dict:
    """A trajectory that uses what ATIF v1.`minor` added to the versions before it."""
    prompt = [{"type": "text", "text": "Write f."}] if minor >= 6 else "Write f."
    steps = [{"source": "system" if minor < 4 else "user", "message": prompt}]
    for episode, lines in enumerate(batches):
        calls = [
            {
                "tool_call_id": f"{episode}-{n}",
                "function_name": "bash_command",
                "arguments": {"keystrokes": f"{line}\n", "duration": 30},
            }
            for n, line in enumerate(lines)
        ]
        step = {"source": "agent", "message": "", "tool_calls": calls}
        step["observation"] = {"results": [{"content": "recorded output"}]}
        step["metrics"] = {"prompt_tokens": 9, **({"completion_token_ids": [1]} if minor >= 3 else {})}
        steps.append({**step, **({"llm_call_count": 1} if minor >= 7 else {})})
        if minor >= 2:
            steps.append({"source": "system", "message": "Summarised.", "observation": {"results": []}})
    return {
        "schema_version": f"ATIF-v1.{minor}",
        **({"session_id": "s"} if minor < 7 else {"trajectory_id": "t"}),
        "agent": {"name": "recorder", "version": "1"},
        "steps": [{"step_id": n, **step} for n, step in enumerate(steps, 1)],
        **({"extra": {"note": 1}} if minor >= 1 else {}),
    }


def replay(scratch, trajectory, *flags):
    (scratch.root / "r.json").write_text(json.dumps(trajectory))
    return scratch.deckhand("replay", scratch.root / "r.json", "--json", *flags)


@pytest.mark.parametrize("minor", range(9))
def test_every_version_is_typed_in_order(scratch, minor):
    trajectory = recorded(minor, ["X=n$((6*7))", "echo a > f"], ["echo $X | tee -a f"])
    result = replay(scratch, trajectory).expect("completed")
    assert scratch.read("f") == "a\nn42\n"
    assert "n42" in observation(agent_steps(exported(scratch, result))[1])
    assert result["prompt_tokens"] == 0


@pytest.mark.parametrize(
    ("dialect", "flags"),
    [("json", []), ("tools", []), ("json", ["--raw-content"]), ("xml", ["--raw-content"])],
)
def test_a_runs_own_trajectory_does_the_work_again(scratch, dialect, flags):
    model = scratch.model("prose", in_dialect(dialect, "echo a >> f"), in_dialect(dialect, done=True))
    scratch.run(model, "--dialect", dialect, "--trajectory", "t.json", *flags).expect("completed")
    scratch.deckhand("replay", "t.json", "--json").expect("completed")
    assert scratch.read("f") == "a\na\n" and len(model.requests) == 4


def test_a_batch_that_was_denied_is_not_typed_by_a_replay(scratch):
    model = scratch.model(typing("touch denied"), typing("echo a >> f"), DONE)
    result = scratch.run(model, "--confirm", "always", "--trajectory", "t.json").json
    go_on(scratch, "deny", result, "--confirm", "never").expect("completed")
    scratch.deckhand("replay", "t.json", "--json").expect("completed")
    assert scratch.read("f") == "a\na\n" and scratch.read("denied") is None


def test_context_copied_from_an_earlier_file_is_not_typed(scratch):
    trajectory = recorded(7, ["touch copied"], ["touch own"])
    trajectory["steps"][1]["is_copied_context"] = True
    replay(scratch, trajectory).expect("completed")
    assert scratch.read("own") == "" and scratch.read("copied") is None


def test_the_policy_guards_a_replay(scratch):
    (scratch.work / "victim").mkdir()
    waiting = replay(scratch, recorded(8, [RISKY], ["touch after"])).expect("awaiting_confirm")
    assert (scratch.work / "victim").exists()
    go_on(scratch, "approve", waiting).expect("completed")
    assert [entry.name for entry in scratch.work.iterdir()] == ["after"]


def test_a_file_saved_on_windows_reads_the_same(scratch):
    text = json.dumps(recorded(8, ["echo a > f"]), indent=1).replace("\n", "\r\n")
    (scratch.work / "r.json").write_bytes(f"\ufeff{text}\r\n\r\n".encode())
    scratch.deckhand("replay", "r.json", "--json").expect("completed")
    assert scratch.read("f") == "a\n"


def test_a_trajectory_with_no_keystrokes_is_refused(scratch):
    trajectory = recorded(7, ["true"])
    trajectory["steps"][1]["tool_calls"][0].update(function_name="add", arguments={"a": 1})
    assert_refused(replay(scratch, trajectory), "r.json")


def test_another_major_version_is_refused(scratch):
    assert_refused(replay(scratch, {**recorded(8, ["true"]), "schema_version": "ATIF-v2.0"}), "v2.0")


@pytest.mark.parametrize("content", [b"", b"words", b"[]", b'{"steps": 3}', b'{"a": 1}', b"\xff\xfe\0"])
def test_a_file_that_is_not_atif_is_refused(scratch, content):
    (scratch.work / "r.json").write_bytes(content)
    assert_refused(scratch.deckhand("replay", "r.json"), "r.json")
