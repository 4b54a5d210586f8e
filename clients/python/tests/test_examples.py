"""docs/python.md's examples print what it says, and pass a strict type check."""

import sys

import pytest

from .manual import blocks, pointed_at
from .scripts import ANSWER

EXAMPLES = blocks("python.md", "python")
TOKEN = "0123456789abcdef"


@pytest.mark.parametrize(("code", "printed"), EXAMPLES, ids=range(1, len(EXAMPLES) + 1))
def test_an_example_prints_what_the_manual_says(scratch, code, printed):
    model, env = scratch.model(*ANSWER), {}
    if "DECKHAND_SERVER" in code:
        executor = scratch.serve("executor", cwd=scratch.home).address
        flags = ("--executor", executor, "--token", TOKEN, f"--endpoint=openai={model.url}")
        server = scratch.serve("agent", *flags, listen="127.0.0.1:0")
        env = {"DECKHAND_SERVER": server.address, "DECKHAND_TOKEN": TOKEN}

    ended = scratch.spawn(sys.executable, "-W", "error", "-c", pointed_at(model, code), env=env).wait()
    assert (ended.stderr, ended.stdout) == ("", printed)


def test_the_examples_are_well_typed_and_a_wrong_setting_is_not(scratch):
    for n, (code, _) in enumerate(EXAMPLES):
        (scratch.work / f"example_{n}.py").write_text(code)
    (scratch.work / "wrong.py").write_text("import deckhand\ndeckhand.Client().start('', max_steps='many')\n")

    checked = scratch.spawn(sys.executable, "-m", "mypy", "--strict", ".").wait(200)
    assert [line.split(":")[0] for line in checked.stdout.splitlines() if ": error:" in line] == ["wrong.py"]
