"""Random edits and rewinds: every fork has the very files of its step."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from ..readings import go_on, news
from .driving import SANDBOX, apply, steps, write

SEED = os.environ.get("DECKHAND_TEST_SEED", "1")
REWINDS, STEPS, EDITS = 20, 5, 10
BASE = {"a/a/a": "1", "a/a/b": "2", "a/b": "3", "b/c": "4" * 200_000, "c": "5", "with space/a": "6"}


def trees(model):
    """What the program printed last in each step."""
    found = [re.findall(r"^tree \w+ \w+", news(request), re.MULTILINE) for request in model.requests[1:-1]]
    assert all(len(lines) == 1 for lines in found), [news(request) for request in model.requests]
    return [lines[0] for lines in found]


@pytest.mark.parametrize("is_sandboxed", [True, False], ids=["sandbox", "checkpoint on"])
def test_a_thousand_edits_match_in_bytes_modes_and_links_after_each_rewind(scratch, is_sandboxed):
    write(scratch.work, BASE)
    describe = f"python3 -S {shutil.copy(Path(__file__).with_name('edits.py'), scratch.home)}"
    flags = (*SANDBOX, "--mount", scratch.home) if is_sandboxed else ("--checkpoint", "on")
    model = steps(scratch, describe)
    result = scratch.run(model, *flags).expect("completed")
    states = [(result, 1, trees(model)[0])]

    chance = random.Random(SEED)
    for rewind in range(REWINDS):
        # Mostly a late one, so that the chain of checkpoints grows long.
        original, step, expected = chance.choice(states[-8:] if rewind % 5 else states)
        model = steps(scratch, describe, *(f"{describe} {SEED}-{rewind}-{n} {EDITS}" for n in range(STEPS)))
        result = go_on(scratch, "fork", original, "--at-step", step, "--base-url", model.url).expect(
            "completed"
        )
        restored, *edited = trees(model)
        assert restored == expected, f"rewind {rewind}"
        states += [(result, step + 2 + n, tree) for n, tree in enumerate(edited)]
    assert len({tree for _, _, tree in states}) > REWINDS * STEPS * 0.9

    if is_sandboxed:
        apply(scratch, result).ok()
        applied = scratch.spawn(*describe.split()).wait().ok().stdout
        assert applied.split()[1] == edited[-1].split()[1]
