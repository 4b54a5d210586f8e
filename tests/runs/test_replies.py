"""What is made of replies as models really write them, in each dialect."""

import json

import pytest
from scripted_model import DONE

from .readings import assert_calls_are_answered, go_on, told
from .scripts import RISKY, call, calling, in_dialect, in_order, tools

OBJECT = '{"analysis": "a", "plan": "p", "commands": [{"keystrokes": "ls {a}\\n", "duration": 2}]}'
TAGS = (
    '<analysis>a</analysis><plan>p</plan><commands><keystrokes duration="2">ls {a}\n</keystrokes></commands>'
)
TOUCH = {"keystrokes": "touch never\n", "duration": 30}


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("json", f"```json\n{OBJECT}\n```"),
        ("json", f'It is 5" wide, and {{this}} is no JSON.\n{OBJECT}\nDone }}'),
        ("json", f'<think>Perhaps {{"keystrokes": "pwd"}} or {{ else</think>{OBJECT}'),
        ("json", OBJECT.replace("\\n", "\n")),
        ("json", OBJECT.replace("2", '"2"')),
        ("json", OBJECT[:-1]),
        ("xml", f"Here:\n```xml\n<response>{TAGS}</response>\n```"),
        ("xml", f"<response>{TAGS}"),
    ],
    ids=[
        "fence",
        "prose",
        "think",
        "raw newline",
        "string duration",
        "no last brace",
        "xml fence",
        "no last tag",
    ],
)
def test_an_untidy_reply_gives_its_commands(scratch, dialect, text):
    result = scratch.run(scratch.model(text), "--dialect", dialect, "--confirm", "always").expect(
        "awaiting_confirm"
    )
    assert result["pending_commands"] == [{"keystrokes": "ls {a}\n", "duration": 2}]


@pytest.mark.parametrize(
    ("dialect", "text"),
    [("json", OBJECT.partition("{a}")[0]), ("xml", "<response>" + TAGS.partition("{a}")[0])],
    ids=["json", "xml"],
)
def test_half_a_command_is_never_typed(scratch, dialect, text):
    model = scratch.model(text, in_dialect(dialect, done=True))
    scratch.run(model, "--dialect", dialect, "--confirm", "always").expect("completed")


@pytest.mark.parametrize(
    "turn",
    [
        calling(call("bash_command", TOUCH, "a"), call("read_file", {"path": "f"}, "b")),
        calling(call("bash_command", TOUCH, "a"), call("bash_command", {"command": "ls"}, "b")),
        calling(call("bash_command", TOUCH, "a"), call("bash_command", '{"keystrokes": "ls', "b")),
        {**calling(call("bash_command", json.dumps(TOUCH)[:-9], "a")), "finish_reason": "length"},
        "No call at all.",
    ],
    ids=["unknown tool", "no keystrokes", "broken arguments", "cut off", "no call"],
)
def test_unusable_tool_calls_type_nothing_and_are_all_answered(scratch, turn):
    model = scratch.model(turn, tools(done=True))
    result = scratch.run(model, "--dialect", "tools", "--llm-retries", 0).expect("completed")
    assert result["steps_used"] == 3 and "error" in told(model, 1) and scratch.read("never") is None
    assert_calls_are_answered(model.requests[-1])
    for sent in model.requests[-1].body["messages"][1].get("tool_calls", []):
        assert isinstance(json.loads(sent["function"]["arguments"]), dict), (
            "servers parse the history's arguments"
        )


def test_a_claim_may_have_empty_arguments_and_no_id(scratch):
    model = scratch.model(calling(call("mark_task_complete", "", "")))
    scratch.run(model, "--dialect", "tools", "--llm-retries", 0).expect("completed")
    assert_calls_are_answered(model.requests[-1])
    assert model.requests[-1].body["messages"][-1]["tool_call_id"]


def test_denied_tool_calls_are_all_answered_before_the_users_message(scratch):
    model = scratch.model(tools("touch never", RISKY, done=True), tools(done=True))
    waiting = scratch.run(model, "--dialect", "tools").expect("awaiting_confirm")
    go_on(scratch, "deny", waiting, "--message", "Not that.").expect("completed")
    assert_calls_are_answered(model.requests[1])
    assert "denied" in told(model, 1) and "Not that." in model.requests[1].shown


def test_a_tool_call_in_a_text_dialect_is_answered_too(scratch):
    model = scratch.model(in_order(calling(call("bash_command", TOUCH, "a")), DONE))
    scratch.run(model).expect("completed")
    assert_calls_are_answered(model.requests[-1])
