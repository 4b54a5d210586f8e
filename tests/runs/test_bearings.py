"""What the model is told of its machine, its budgets and its own steps."""

import getpass
import json
import platform
import re

import pytest
from harness import BIN
from scripted_model import DONE, reply

from .readings import go_on, told
from .scripts import call, calling, costing, tools, typing, xml

FUNCTION = '''def tally(xs):
    """Adds up.

    Slowly.
    """
    n = 0

    for x in xs:
        if x:  # not zero
            n += x
        else:
            pass
    return n

'''


def test_the_first_prompt_gives_the_machine_and_the_budgets(scratch):
    (scratch.home / "bin").mkdir()
    (scratch.home / "bin/julia").touch(0o755)
    (scratch.home / ".bashrc").write_text("PATH=~/bin:$PATH")
    model = scratch.model(DONE)
    scratch.run(model, "--max-steps", 40, "--max-time", "90m", "--output-limit", 7000).expect("completed")
    facts = [platform.release(), f"You are {getpass.getuser()}, in {scratch.work}.", "python3", "julia"]
    for fact in [*facts, "40 steps, 1h 30m of time", "7000 bytes"]:
        assert fact in told(model, 0)


def test_the_terminus_2_profile_is_told_none_of_this(scratch):
    model = scratch.model(reply(("(exit 3)\n", 0.2), ("echo $PAGER; seq 5000\n", 0.5)))
    scratch.run(model, "--profile", "terminus-2", "--max-steps", 5, env={"PAGER": "less"})
    history = json.dumps(model.requests[-1].body)
    assert r"\nless\n" in history and "bytes omitted ..." in history
    assert not re.search("budget|steps left|exit code|same batch|until:|whole output", history)


def test_a_low_budget_is_announced_and_so_is_a_raise(scratch):
    model = scratch.model(lambda request: costing(typing(f"echo {request.turn}"), 1000, 0))
    money = ["--price", "input=100,output=0", "--max-cost", 0.65]
    result = scratch.run(model, "--max-steps", 5, *money).expect("incomplete", "max_steps")
    notes = [re.findall(r"Note: (.*)\.$", told(model, n)) for n in range(1, 5)]
    assert notes == [[], ["3 steps left"], ["2 steps left"], ["1 step left, $0.2500 left"]]

    before = model.requests[-1].body["messages"]
    go_on(scratch, "resume", result, "--max-steps", 6).expect("incomplete", "max_steps")
    assert model.requests[-1].body["messages"][: len(before)] == before
    assert "It is now 6 steps, $0.65, of which you have used 5" in told(model, 5)


def test_little_time_is_announced(scratch):
    model = scratch.model(reply(("sleep 600\n", 5)), DONE)
    scratch.run(model, "--max-time", "19s").expect("completed")
    assert re.search(r"Note: \d+ seconds left", told(model, 1))


def test_the_third_batch_with_the_same_result_is_pointed_out(scratch):
    growing = typing("echo x >> f; wc -l f")
    model = scratch.model(*[growing] * 3, *[typing("seq 9000")] * 4, DONE)
    scratch.run(model).expect("completed")
    assert ["same batch" in told(model, n) for n in range(1, 8)] == [False] * 5 + [True] * 2


def test_a_bare_claim_is_not_shown_the_screen_again(scratch):
    model = scratch.model(typing("echo $((9*9))"), DONE)
    scratch.run(model).expect("completed")
    assert told(model, 2).startswith("Current terminal state:\n[no new output]\n")


def test_pagers_are_off_unless_the_run_names_one_and_one_that_eats_a_command_is_named(scratch):
    (scratch.home / ".bashrc").write_text("export MANPAGER=less")
    model = scratch.model(typing("echo $PAGER $MANPAGER"), typing("seq 999 | less", "jq"), DONE)
    scratch.run(model, env={"PAGER": "more"}).expect("completed")
    assert "\ncat cat\n" in told(model, 1)
    assert '[less, not the shell, read "jq\\n"]' in told(model, 2)
    scratch.run(model, "--env", "PAGER=most").expect("completed")
    assert "\nmost less\n" in told(model, 1)


def test_a_line_that_is_eaten_within_one_command_is_pointed_out(scratch):
    script = (typing("cat > f\ngit merge x"), reply(("C-d", 30)), typing("read x\nls"), DONE)
    model = scratch.model(*script)
    scratch.run(model).expect("completed")
    assert "[cat, not the shell, read part of " in told(model, 1)
    assert "did not reach the shell's prompt" in told(model, 3)


def test_a_missing_newline_is_warned_of_only_at_the_prompt(scratch):
    batches = [("echo a", "echo b\n"), ("echo a", "Enter"), ("seq 999 | less\n", "G", "q", "true\n")]
    model = scratch.model(*(reply(*((keys, 30) for keys in batch)) for batch in batches), DONE)
    scratch.run(model).expect("completed")
    assert ["no newline" in told(model, n) for n in (1, 2, 3)] == [True, False, False]


@pytest.mark.parametrize("dialect", ["json", "xml", "tools"])
def test_until_ends_a_wait_in_each_dialect(scratch, dialect):
    command = {
        "keystrokes": "sleep 0.3; echo '<'$((9*9))'>'; sleep 600\n",
        "duration": 300,
        "until": r"<\d+>",
    }
    element = '<keystrokes until="{until}" duration="{duration}">{keystrokes}</keystrokes>'.format(**command)
    script = {
        "json": (json.dumps({"analysis": "", "plan": "", "commands": [command]}), DONE),
        "xml": (f"<response><commands>{element}</commands></response>", xml(done=True)),
        "tools": (calling(call("bash_command", command, "a")), tools(done=True)),
    }
    model = scratch.model(*script[dialect])
    scratch.run(model, "--dialect", dialect).expect("completed")
    assert "<81>" in told(model, 1) and '"until" matched' in told(model, 1)


def test_a_bad_pattern_is_warned_of_and_its_command_is_typed(scratch):
    command = {"keystrokes": "touch typed\n", "duration": 30, "until": "(?=x)"}
    model = scratch.model(json.dumps({"analysis": "", "plan": "", "commands": [command]}), DONE)
    scratch.run(model).expect("completed")
    assert "look-around" in told(model, 1) and scratch.read("typed") == ""


@pytest.mark.parametrize("repl", ["python -q", "ipython --no-banner"])
@pytest.mark.parametrize("way", ["whole", "by line", "typed ahead"])
def test_a_function_arrives_whole_in_a_repl_that_indents(scratch, repl, way):
    start = f"{BIN.parent}/repls/bin/{repl}\n"
    use = "print('sum', tally([20, 0, 22]), repr(tally.__doc__.split()))\n"
    short = [
        "def tally(xs):\n",
        '    "Adds up. Slowly."\n',
        "    for x in xs:\n",
        "        pass\n",
        "    return 42\n",
        "\n",
    ]
    commands = {
        "whole": [start, FUNCTION, use],
        "by line": [start, *short, use],
        "typed ahead": [start + FUNCTION + use],
    }
    model = scratch.model(reply(*((keys, 300) for keys in commands[way])), DONE)
    scratch.run(model).expect("completed")
    assert "\nsum 42 ['Adds', 'up.', 'Slowly.']\n" in told(model, 1)
    assert re.search(r"\[i?python\S* is waiting for input]", told(model, 1))
