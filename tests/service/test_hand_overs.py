"""Two people and a model fight for one keyboard, through two replicas, and no keys are mixed.

Everyone types into one `cat`, a key at a time for the people. Each line is one writer's letter, a number
and a run of that letter, so a foreign key in it shows. Each hand-over's lines must also stand together.
"""

import itertools
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
from harness import until
from scripted_model import DONE, reply

from .api import reason_of
from .people import Person
from .team import TOKENS

HAND_OVERS = int(os.environ.get("DECKHAND_HAND_OVERS", "16"))
WHOLE_LINE = re.compile(r"([abm])(\d+)\1{3,}")


def take(api, run_id, keys_through):
    try:
        person = Person(api, run_id, keys_through)
    except grpc.RpcError as error:
        assert reason_of(error) == "TAKEN_OVER", error
        return None
    assert next(standing for standing in person.stream if standing.has_keyboard)
    return person


def keep_taking_over(letter, apis, run_id):
    """Returns the lines that were entered."""
    rng, entered = random.Random(letter), []
    for turn in range(HAND_OVERS // 2):
        person = until(lambda: take(rng.choice(apis), run_id, rng.choice(apis)), "a turn", 600)
        line = f"{letter}{turn}{letter * 3}"
        for key in f"{line}\r{line}\r":
            person.type(key)
        entered += [line, line]
        # Some leave in the middle of a line, and go on typing while the keyboard is taken back.
        if rng.random() < 0.5:
            person.type(letter.upper())
            person.stream.cancel()
            type_until_refused(person, letter.upper())
        else:
            person.hand_back()
        # Otherwise the other person is always waiting, and the model gets no turn.
        steps = apis[0].get(run_id).steps_used
        if rng.random() < 0.7:
            until(lambda steps=steps: apis[0].get(run_id).steps_used > steps, "the model's turn", 600)
    return entered


def type_until_refused(person, key):
    try:
        while True:
            person.type(key)
    except grpc.RpcError as error:
        assert reason_of(error) == "NOT_TAKEN_OVER", error


def test_hand_overs_interleave_no_keys(team):
    numbers, is_over = itertools.count(), False

    def turn(_):
        if is_over:
            return DONE
        number = next(numbers)
        return {"text": reply(*[(f"m{number}{'m' * 40}\n", 1)] * 5), "delay": [0.05, 0.2]}

    team.model.script = (reply(("stty -echo; cat > typed\n", 5)), turn)
    agents = [team.agent(), team.agent()]
    run_id = agents[0].api.start(max_steps=100_000)
    until(lambda: team.scratch.read("typed"), "the model to be typing")

    with ThreadPoolExecutor() as pool:
        people = {
            letter: pool.submit(
                keep_taking_over,
                letter,
                [team.connect(agent.address, TOKENS[name]) for agent in agents],
                run_id,
            )
            for letter, name in (("a", "ops"), ("b", "qa"))
        }
        entered = {letter: person.result() for letter, person in people.items()}
    is_over = True
    until(lambda: agents[0].api.get(run_id).run_outcome, "the run to end")

    lines = team.scratch.read("typed").splitlines()
    assert [line for line in lines if not WHOLE_LINE.fullmatch(line)] == []
    for letter, own in entered.items():
        assert [line for line in lines if line[0] == letter] == own
    stretches = [line for line, _ in itertools.groupby(lines)]
    assert len(stretches) == len(set(stretches)), "someone typed in the middle of another's turn"
    events = agents[0].api.events(run_id)
    assert sum(event.HasField("taken_over") for event in events) == HAND_OVERS
    cut = sum(event.observation.interruption == "taken_over" for event in events)
    print(f"{HAND_OVERS} hand-overs, {cut} in the middle of a batch; {len(lines)} lines")
