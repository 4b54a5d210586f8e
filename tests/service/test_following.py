"""What a display reads of a run: the live feed, the past in parts, and images."""

import threading

import streams
from harness import PATIENCE_SECONDS, until
from scripted_model import DONE, reply

from .api import kinds, refused
from .people import NO_EVENTS, Display
from .scripts import Gate, typing


def test_a_follower_gets_live_output_and_brief_events_and_goes_on_after_a_stop(team, gate):
    long_line = f": {'x' * 500}"
    team.script(typing(f"echo $((6*7)); {Gate.WAIT}", long_line), typing("echo $((7*8))"))
    driver, other = team.agent(), team.agent()
    run_id = driver.api.start(max_steps=1, columns=100, rows=30)
    display = Display(other.api, run_id)
    display.await_screen("42")
    assert display.size == (100, 30)
    gate.open()
    display.await_stop()

    driver.api("ResumeRun", run_id=run_id, settings={"max_steps": 9})
    done = driver.api.expect(run_id)
    until(lambda: display.cursor == done.cursor, "the follower to catch up")
    assert display.run == done
    display.await_screen("56")
    assert display.screen.count("42\r\n") == 1
    whole = driver.api.events(run_id)
    assert [event.cursor for event in display.events] == [event.cursor for event in whole]
    first = next(event.reply for event in display.events if event.HasField("reply"))
    assert len(first.commands[1].keystrokes) <= 200 and not first.text

    late = Display(other.api, run_id, cursor=whole[-2].cursor)
    late.await_stop()
    assert kinds(late.events) == ["completed"] and "56" in late.screen
    driver.api("DeleteRuns", run_id=run_id)
    assert "no run" in until(lambda: late.error, "the stream to end").details()


def test_the_reply_streams_to_a_follower_on_another_replica_without_its_key(team):
    release = threading.Event()
    key = "sk-4f9d1c77e2b0a6c35d81"
    text = reply(done=True).replace("Seen.", f"Early {key} words.")

    def chunks(request):
        body = {"choices": [{"index": 0, "message": {"content": text}, "finish_reason": "stop"}]}
        *begun, last = streams.framed(streams.events({"object": "chat.completion", **body}), request.path)
        yield b"".join(begun[:-2])
        release.wait(PATIENCE_SECONDS)
        yield b"".join([*begun[-2:], last])

    team.script(lambda request: {"chunks": chunks(request)})
    driver, other = team.agent(env={"MODEL_KEY": key}), team.agent()
    run_id = driver.api.start()
    displays = [Display(agent.api, run_id, NO_EVENTS) for agent in (driver, other)]
    for display in displays:
        until(lambda display=display: "Early [redacted] words" in display.reply, "the reply so far")
    assert driver.api.get(run_id).steps_used == 0
    release.set()
    for display in displays:
        display.await_stop()
        assert not display.events and not display.reply


def test_a_terminal_cannot_reach_a_followers_clipboard_or_ask_it_anything(team, gate):
    sequences = r"\033]52;c;cm0=\a\033]8;;http://example.com\033\\link\033[31mred\033[21t"
    team.script(typing(f"printf '{sequences}\\n'; {Gate.WAIT}"))
    api = team.agent().api
    run_id = api.start()
    live = Display(api, run_id)
    live.await_screen("link\x1b[31mred\r\n")
    shown = live.screen
    gate.open()
    api.expect(run_id)
    replayed = api("ReplayTerminal", run_id=run_id).terminal.text
    assert "link\x1b[31mred\r\n" in replayed
    assert "\x1b]" not in shown + replayed


def test_the_past_is_read_in_pages_and_the_terminal_as_it_was(team):
    team.script(*(typing(f"echo line-$(({step}+1000))") for step in range(1, 81)))
    api = team.agent().api
    run_id = api.start()
    api.expect(run_id)
    whole = api.events(run_id)

    pages = [api("ListEvents", run_id=run_id)]
    while pages[-1].next_cursor:
        pages.append(api("ListEvents", run_id=run_id, after_cursor=pages[-1].next_cursor))
    assert len(pages) > 1 and [event for page in pages for event in page.events] == whole

    seventh = next(event for event in whole if event.observation.step == 7)
    one = api("ListEvents", run_id=run_id, after_cursor=seventh.cursor - 1, last_cursor=seventh.cursor)
    assert list(one.events) == [seventh] and not one.next_cursor
    assert not api("ListEvents", run_id=run_id, after_cursor=NO_EVENTS).events
    screen = api("ReplayTerminal", run_id=run_id, cursor=seventh.cursor).terminal.text
    assert "line-1001" in screen and "line-1007" in screen and "line-1008" not in screen


def test_only_an_image_that_the_model_saw_can_be_fetched_by_name(team):
    (team.scratch.work / "out").write_text("no image")
    team.model.script = (DONE,)
    api = team.agent().api
    settings = {"model": "openai/scripted"}
    run_id = api("StartRun", task="Task.", settings=settings, outputs=["out"]).run.run_id
    api.expect(run_id)
    for name in ("output:out", "images/none.png", "images/\0"):
        with refused("NOT_FOUND", "no image"):
            api("GetImage", run_id=run_id, name=name)
