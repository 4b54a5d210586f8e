"""Runs on this machine, through the blocking client."""

import dataclasses
import json
import os
import sys
import threading
from collections.abc import Iterator

import atif
import pytest
import streams
from harness import Scratch, is_alive, until
from scripted_model import DONE, reply

from deckhand import Client, Command, DeckhandError, Observation, Reply

from .scripts import ANSWER, HELD, using


@pytest.fixture
def client(scratch: Scratch) -> Iterator[Client]:
    with Client() as local:
        yield local


def test_a_run_works_in_the_current_folder_and_its_result_is_the_command_lines(scratch, client):
    (scratch.work / "later").mkdir()
    os.chdir("later")
    run = client.start("Answer.", labels={"suite": "a"}, **using(scratch.model(*ANSWER)))
    result = run.wait()

    assert (result.run_outcome, result.steps_used, result.labels) == ("completed", 3, {"suite": "a"})
    assert scratch.read("later/answer.txt") == "42\n"
    ours = json.loads(json.dumps(dataclasses.asdict(result)))
    theirs = scratch.deckhand("show", run.id, "--json").json
    shared = ours.keys() & theirs.keys() - {"pending_commands"}
    assert shared >= {"run_outcome", "incomplete_reason", "resumable", "prompt_tokens", "cost_usd"}
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}


def test_events_come_in_order_and_go_on_from_a_cursor(scratch, client):
    run = client.start("Answer.", **using(scratch.model(reply(("echo $((6 * 7))\n", 30)), DONE)))
    events = list(run.events())

    assert (events[0].kind, events[-1].kind) == ("started", "completed")
    steps = [event.body for event in events if isinstance(event.body, Reply | Observation)]
    assert [(type(body), body.step) for body in steps] == [
        (kind, step) for step in (1, 2, 3) for kind in (Reply, Observation)
    ]
    assert "\n42\n" in steps[1].text
    assert list(run.events()) == []
    assert list(client.get(run.id).events(events[2].cursor)) == events[3:]


def test_an_incomplete_run_resumes_with_a_larger_budget(scratch, client):
    model = scratch.model(reply(("n=42\n", 30)), reply(("echo $n > answer.txt\n", 30)), DONE)
    run = client.start("Answer.", max_steps=1, **using(model))
    assert list(run.events())[-1].kind == "incomplete"
    result = run.result()
    assert (result.incomplete_reason, result.resumable, result.steps_budget) == ("max_steps", True, 1)

    run.resume(max_steps=10)
    kinds = [event.kind for event in run.events()]
    assert (kinds[0], kinds[-1]) == ("resumed", "completed")
    assert scratch.read("answer.txt") == "42\n"


def test_a_wait_that_times_out_leaves_the_run_going(scratch, client):
    run = client.start("Hold.", **using(scratch.model(reply((f"{HELD}\n", 30)), DONE)))
    for timeout in (0.2, 0):
        with pytest.raises(TimeoutError, match=run.id):
            run.wait(timeout=timeout)
    (scratch.work / "go").touch()
    assert run.wait(timeout=60).run_outcome == run.wait(timeout=0).run_outcome == "completed"


def test_only_an_approved_batch_is_typed(scratch, client):
    model = scratch.model(reply(("touch one\n", 30)), reply(("touch two\n", 30)), DONE)
    run = client.start("Touch.", confirm="always", **using(model))
    assert run.wait().pending_commands == (Command("touch one\n", 30),)
    run.deny("Not that one.")
    assert run.wait().pending_commands == (Command("touch two\n", 30),)
    run.approve()

    assert run.wait().run_outcome == "completed"
    assert os.listdir() == ["two"]
    assert "Not that one." in model.requests[1].shown


def test_an_approval_is_refused_for_a_batch_that_the_handle_has_not_seen(scratch, client):
    model = scratch.model(reply(("touch one\n", 30)), reply(("touch two\n", 30)), DONE)
    mine = client.start("Touch.", confirm="always", **using(model))
    mine.wait()
    other = client.get(mine.id)
    other.approve()
    other.wait()

    with pytest.raises(DeckhandError) as refusal:
        mine.approve()
    assert refusal.value.reason == "NOT_AWAITING_CONFIRM"
    assert os.listdir() == ["one"]


def test_a_decision_can_name_its_step(scratch, client):
    model = scratch.model(reply(("touch one\n", 30)), reply(("touch two\n", 30)), DONE)
    run = client.start("Touch.", confirm="always", **using(model))
    run.wait()
    client.get(run.id).approve(step=1)
    run.wait()

    for decide in (run.approve, run.deny):
        with pytest.raises(DeckhandError) as refusal:
            decide(step=1)
        assert refusal.value.reason == "NOT_AWAITING_CONFIRM"
        with pytest.raises(ValueError, match="from 1"):
            decide(step=0)
    assert os.listdir() == ["one"]


def test_an_approval_can_allow_its_rule_for_the_rest_of_the_run(scratch, client):
    for name in ("one", "two"):
        (scratch.work / name).mkdir()
    model = scratch.model(reply(("rm -r one\n", 30)), reply(("rm -r two\n", 30)), DONE)
    run = client.start("Remove.", **using(model))
    assert run.wait().pending_rule == "recursive delete"
    run.approve(allow_rule=True)

    result = run.wait()
    assert (result.run_outcome, result.pending_rule, os.listdir()) == ("completed", None, [])


def test_a_live_run_is_told_once_and_a_stopped_one_refuses(scratch, client):
    model = scratch.model(reply((f"{HELD}\n", 300)), DONE)
    run = client.start("Hold.", **using(model))
    until((scratch.work / "held").exists, "the command to start")
    for _ in range(2):
        assert run.tell("Use tabs.", request_id="tabs") == ()
    run.tell("Be brief.")
    (scratch.work / "go").touch()
    run.wait()

    sent = json.dumps(model.requests[1].body)
    assert (sent.count("Use tabs."), sent.count("Be brief.")) == (1, 1)
    with pytest.raises(DeckhandError) as refusal:
        run.tell("Too late.")
    assert refusal.value.reason == "RUN_HAS_STOPPED"


def test_a_result_has_its_checks_score_and_output(scratch, client):
    check = 'echo 0.5 > "$DECKHAND_SCORE_FILE"; echo half; false'
    run = client.start("Done.", check=check, **using(scratch.model(DONE)))
    result = run.wait()

    assert (result.has_check, result.grade) == (True, "failed")
    assert (result.score, result.check_output) == (0.5, "half\n")
    assert "Seen." in result.final_summary
    assert [event.body.score for event in run.events() if event.kind == "checked"] == [0.5]


def test_a_listed_run_has_its_large_pending_batch(scratch, client):
    keystrokes = f"echo {'x' * 100_000}\n"
    client.start("Echo.", confirm="always", **using(scratch.model(reply((keystrokes, 30))))).wait()
    (listed,) = client.runs()
    assert listed.pending_commands == (Command(keystrokes, 30),)


def test_a_result_has_the_runs_warnings(scratch):
    key = "sk-proj-8f3Kq9ZxV2mN7bR4tY6wE1uI5oP0aS"
    with Client(environment={**os.environ, "OPENAI_API_KEY": key}) as client:
        (warning,) = client.start(f"Use {key}.", **using(scratch.model(DONE))).wait().warnings
    assert "removed" in warning


def test_cancel_interrupts_the_foreground_command(scratch, client):
    model = scratch.model(reply(("sh -c 'echo $$ > pid; exec sleep 600'\n", 300)))
    run = client.start("Sleep.", **using(model))
    pid = int(until(lambda: scratch.read("pid"), "the command to start"))

    assert run.cancel().run_outcome == "cancelled"
    until(lambda: not is_alive(pid), "the command to end")


def test_a_fork_gives_only_its_own_events_and_leaves_the_original(scratch, client):
    model = scratch.model(*ANSWER)
    run = client.start("Answer.", **using(model))
    before = run.wait()
    fork = run.fork(1, "Look again.")

    assert [event.body.step for event in fork.events() if event.kind == "reply"] == [2, 3]
    assert fork.result().forked_from == run.id
    assert "Look again." in json.dumps(model.requests[-1].body)
    assert run.result() == before


def test_every_export_is_readable(scratch, client):
    script = reply(("echo $((6 * 7))\n", 30))
    run = client.start("Answer.", **using(scratch.model(script, DONE)))
    run.wait()

    trajectory = atif.Trajectory.model_validate(run.trajectory())
    assert [step.source for step in trajectory.steps] == ["user", "agent", "agent", "agent"]
    assert run.trajectory(raw_content=True)["steps"][1]["message"] == script
    (linear,), (cast,), (page,) = (run.export(format).values() for format in ("linear", "cast", "html"))
    assert len(json.loads(linear)["steps"]) == 4
    assert json.loads(cast.splitlines()[0])["version"] == 2
    assert b"<html" in page
    assert b"42\r\n" in b"".join(run.terminal())


def test_files_are_copied_in_and_out(scratch, client):
    data = os.urandom(1 << 20)
    for folder in ("project", "remote"):
        (scratch.root / folder).mkdir()
    (scratch.root / "project/data").write_bytes(data)
    model = scratch.model(reply(("mkdir out; cp in/project/data out/a; cp flat/data out/b\n", 30)), DONE)
    copy_in = {scratch.root / "project": "in", f"{scratch.root}/project/.": "flat"}
    run = client.start("Copy.", workdir="../remote", copy_in=copy_in, copy_out=["out"], **using(model))
    run.wait()
    run.download("out", "results")

    assert [(scratch.work / "results/out" / name).read_bytes() == data for name in "ab"] == [True, True]


def test_a_download_after_a_failed_collection_gives_the_earlier_copy_and_raises(scratch, client):
    # Nobody can read a link that leads to itself.
    model = scratch.model(reply(("echo first > f\n", 30)), reply(("rm f; ln -s f f\n", 30)), DONE)
    run = client.start("Copy.", copy_out=["f"], max_steps=1, **using(model))
    run.wait()
    run.resume(max_steps=9)
    run.wait()

    with pytest.raises(DeckhandError, match="incomplete") as failure:
        run.download("f", "results")
    assert (failure.value.code, scratch.read("results/f")) == ("DATA_LOSS", "first\n")


def test_a_replay_needs_no_model(scratch, client):
    run = client.start("Replay.", replay=[[Command("n=42\n", 30)], [Command("echo $n > answer.txt\n", 30)]])
    assert run.wait().run_outcome == "completed"
    assert scratch.read("answer.txt") == "42\n"


def test_runs_are_listed_across_pages_filtered_and_deleted(scratch, client):
    settings = using(scratch.model(DONE))
    ids = [client.start("Done.", max_steps=n, **settings).wait().run_id for n in (1, 2, 2)]

    assert [result.run_id for result in client.runs(page_size=2)] == ids[::-1]
    assert [result.run_id for result in client.runs("incomplete")] == ids[:1]
    client.get(ids[0]).delete()
    with pytest.raises(DeckhandError) as refusal:
        client.get(ids[0])
    assert (refusal.value.code, refusal.value.reason) == ("NOT_FOUND", "RUN_NOT_FOUND")
    assert (client.delete_older_than(3600), client.delete_older_than(0)) == (0, 2)


def test_the_same_request_id_gives_the_same_run(scratch, client):
    settings = using(scratch.model(DONE))
    first, again, other = (client.start("Done.", request_id=name, **settings).id for name in "aab")
    assert first == again != other


def test_python_values_reach_the_model_and_the_shell(scratch):
    model = scratch.model(reply(("echo $GREETING > said\n", 30)), DONE)
    with Client(environment={**os.environ, "OPENAI_API_KEY": "sk-given"}) as client:
        values = {"env": {"GREETING": "a=b"}, "header": {"X-Team": "red"}, "extra_body": {"seed": 7}}
        client.start("Say.", temperature=0, max_cost=None, **values, **using(model)).wait()

    request = model.requests[0]
    assert (request.headers["x-team"], request.headers["authorization"]) == ("red", "Bearer sk-given")
    assert (request.body["seed"], request.body["temperature"]) == (7, 0)
    assert scratch.read("said") == "a=b\n"


def test_a_local_run_uses_the_executor_that_the_environment_names(scratch, monkeypatch):
    monkeypatch.setenv("DECKHAND_EXECUTOR", scratch.serve("executor", cwd=scratch.home).address)
    with Client() as client:
        client.start("Answer.", **using(scratch.model(*ANSWER))).wait()
    assert ((scratch.home / "answer.txt").read_text(), os.listdir()) == ("42\n", [])


def test_a_failed_run_is_a_result(scratch, client):
    result = client.start("Fail.", **using(scratch.model({"status": 401, "text": "bad key"}))).wait()
    assert (result.run_outcome, result.failure_reason) == ("failed", "key_refused")
    assert "bad key" in result.detail


def test_bad_settings_are_named_and_start_nothing(scratch, client):
    settings = using(scratch.model(DONE))
    for bad, kind, words in [
        ({"max_step": 1}, TypeError, "max_step is not a setting; did you mean max_steps"),
        ({"max_steps": "many"}, TypeError, "^max_steps: "),
        ({"max_steps": -1}, ValueError, "^max_steps: "),
        ({"profile": "terminus"}, ValueError, "profile is one of default, terminus-2"),
        ({"env": "A=b"}, TypeError, "env as a list"),
        ({"copy_out": "out"}, TypeError, "copy_out as a list"),
        ({"copy_in": {"missing": "."}}, FileNotFoundError, "missing"),
        ({"model": "nobody/x"}, DeckhandError, "nobody"),
    ]:
        with pytest.raises(kind, match=words):
            client.start("Done.", **{**settings, **bad})
    assert list(client.runs()) == []


def test_closing_stops_a_local_run_which_another_client_resumes(scratch):
    model = scratch.model(reply((f"echo once >> log; {HELD}\n", 300)), DONE)
    with Client() as first:
        run = first.start("Hold.", **using(model))
        until((scratch.work / "held").exists, "the command to start")
    with pytest.raises(DeckhandError, match="closed"):
        run.result()
    (scratch.work / "go").touch()

    with Client() as second:
        run = second.get(run.id)
        assert run.result().incomplete_reason == "connection_lost"
        run.resume()
        assert run.wait().run_outcome == "completed"
    assert scratch.read("log") == "once\n"
    assert list(scratch.tmp.glob("deckhand-py-*")) == []


def test_the_local_service_ends_with_a_program_that_is_killed(scratch):
    program = "import deckhand, signal\nwith deckhand.Client():\n print('up', flush=True)\n signal.pause()"
    host = scratch.spawn(sys.executable, "-c", program)
    until(lambda: host.stdout, "the service to start")
    with open(f"/proc/{host.pid}/task/{host.pid}/children") as children:
        service = int(children.read())
    host.kill()
    until(lambda: not is_alive(service), "the service to end")


def test_a_local_service_that_cannot_start_says_why(scratch, monkeypatch):
    (scratch.work / "taken").touch()
    with pytest.raises(DeckhandError, match=r"exited with code .*taken"), Client(state="taken"):
        pass
    monkeypatch.setenv("DECKHAND_BIN", str(scratch.work))
    with pytest.raises(FileNotFoundError, match="DECKHAND_BIN"):
        Client()


def test_a_reply_is_seen_as_it_is_written_and_with_no_key_in_it(scratch, monkeypatch):
    key, seen = "sk-test-0a1b2c3d4e5f60718293", threading.Event()
    monkeypatch.setenv("OPENAI_API_KEY", key)

    def chunk(delta, finish=None):
        return next(streams.framed([{"choices": [{"delta": delta, "finish_reason": finish}]}]))

    def chunks():
        yield chunk({"reasoning_content": "Let me see."})
        for text in (f"With {key[:9]}", f"{key[9:]} it is done."):
            yield chunk({"content": text})
            assert seen.wait(60)
            seen.clear()
        yield chunk({"content": DONE}, "stop")

    model = scratch.model(lambda _: {"chunks": chunks()})
    with Client() as client:
        run = client.start("Answer.", max_steps=1, **using(model))
        text = reasoning = ""
        for piece in run.reply_pieces():
            text, reasoning = text + piece.text, reasoning + piece.reasoning
            assert piece.step == 1
            if piece.text:
                seen.set()
        assert run.result().steps_used == 1
    assert reasoning == "Let me see." and text.startswith("With [redacted] it is done.")
