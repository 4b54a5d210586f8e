"""What is particular to the asyncio classes. The blocking ones are generated from them."""

import asyncio
import threading

import pytest
from harness import until
from scripted_model import DONE, reply

from deckhand import AsyncClient, AsyncTerminal, DeckhandError

from .cable import Cable
from .scripts import HELD, using

pytestmark = pytest.mark.anyio


async def test_runs_go_on_at_the_same_time(scratch):
    # No first reply is given until every run has asked for its own.
    everyone = threading.Barrier(4, timeout=60)
    model = scratch.model(lambda _: everyone.wait() * "" or reply(("echo $N > out-$N\n", 30)), DONE)

    async def rollout(client: AsyncClient, n: int) -> str:
        run = await client.start("Write.", env={"N": str(n)}, copy_out=[f"out-{n}"], **using(model))
        kinds = [event.kind async for event in run.events()]
        await run.download(f"out-{n}", "results")
        return kinds[-1]

    async with AsyncClient() as client:
        assert await asyncio.gather(*(rollout(client, n) for n in range(4))) == ["completed"] * 4
        assert len([result async for result in client.runs(page_size=3)]) == 4
    assert [scratch.read(f"results/out-{n}") for n in range(4)] == ["0\n", "1\n", "2\n", "3\n"]


async def test_cancelling_a_wait_leaves_the_run_going(scratch):
    (scratch.root / "note").write_text("hi")
    model = scratch.model(reply((f"{HELD}\n", 300)), DONE)
    async with AsyncClient() as client:
        run = await client.start("Hold.", copy_in={scratch.root / "note": "."}, **using(model))
        waiting = asyncio.create_task(run.wait())
        await asyncio.to_thread(until, (scratch.work / "held").exists, "the command to start")
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

        assert (await run.result()).state == "running"
        (scratch.work / "go").touch()
        assert (await run.wait()).run_outcome == "completed"
        assert (await run.trajectory())["extra"]["run_outcome"] == "completed"
        with pytest.raises(DeckhandError) as refusal:
            await client.get("none")
    assert (refusal.value.reason, scratch.read("note")) == ("RUN_NOT_FOUND", "hi")


async def test_events_go_on_after_a_broken_connection(scratch):
    model = scratch.model(reply((f"{HELD}\n", 300)), DONE)
    with Cable(scratch.root / "cable", scratch.serve("agent", "--local").address) as cable:
        async with AsyncClient(cable.address) as client:
            run, events = await client.start("Hold.", workdir=scratch.work, **using(model)), []
            async for event in run.events():
                events.append(event)
                if event.kind == "reply" and event.body.step == 1:
                    cable.cut()
                    (scratch.work / "go").touch()
            assert events == [event async for event in run.events(0)]
            assert (events[-1].kind, cable.connections) == ("completed", 2)


async def test_a_terminal_reattaches_and_copies_files(scratch):
    (scratch.root / "note").write_text("hi")
    with Cable(scratch.root / "cable", scratch.serve("executor").address) as cable:
        async with AsyncTerminal(cable.address) as terminal:
            running = asyncio.create_task(terminal.run(f"echo once >> log; {HELD}"))
            await asyncio.to_thread(until, (scratch.work / "held").exists, "the command to start")
            cable.cut()
            (scratch.work / "go").touch()
            assert (await running).state.exit_code == 0
            cable.cut()
            await terminal.upload(scratch.root / "note")
            cable.cut()
            await terminal.download("log", "back")
    assert (scratch.read("back/log"), scratch.read("note")) == ("once\n", "hi")
