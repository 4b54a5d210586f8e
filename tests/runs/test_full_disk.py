"""On a full disk the client is told, and can list and delete runs to get going again."""

import errno
import os
import random
import threading
from pathlib import Path

import pytest
from harness import Argument, Process, Scratch, until
from scripted_model import DONE

from .readings import await_pid
from .scripts import held, typing

MIB = 1 << 20


class SmallDisk:
    """Mounts a small disk on the state folder, for the commands that are started through it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        mount = ["bwrap", "--dev-bind", "/", "/", "--size", 16 * MIB, "--perms", "0700", "--tmpfs"]
        scratch.spawn(*mount, scratch.state, "sh", "-c", "echo $$ > holder; exec sleep 600")
        self._holder = await_pid(scratch, "holder")

    def start(self, *arguments: Argument) -> Process:
        as_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        enter = ["nsenter", "--target", self._holder, *as_user, "--mount", "--wd"]
        return self._scratch.spawn(*enter, "deckhand", *arguments)

    def fill(self) -> None:
        filler = Path(f"/proc/{self._holder}/root{self._scratch.state}/filler")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            filler.write_bytes(bytes(16 * MIB))


@pytest.mark.parametrize("host", ["the command", "a service"])
def test_a_full_disk_is_reported_and_a_delete_makes_room_for_a_new_run(scratch, host):
    disk = SmallDisk(scratch)
    server = []
    if host == "a service":
        service = disk.start("serve", "agent", "--local", "--listen", f"unix:{scratch.root}/agent.sock")
        server = ["--server", service.address]

    def start_run(model, *flags):
        model_flags = ["--model", "openai/m", "--base-url", model.url]
        return disk.start("run", "Task.", *model_flags, "--json", *server, *flags)

    def run_ids():
        return [run["run_id"] for run in disk.start("list", "--json", *server).wait().ok().json["runs"]]

    (scratch.home / "big").write_bytes(random.Random(0).randbytes(5 * MIB))
    large = start_run(scratch.model(DONE), "--copy-in", scratch.home / "big").wait().expect("completed")
    release = threading.Event()
    long_reply = random.Random(0).randbytes(MIB).hex() + typing("touch never")
    model = scratch.model(held(release, long_reply))
    run = start_run(model)
    until(lambda: model.requests, "the call")
    disk.fill()
    release.set()

    ended = run.wait()
    assert ended.code in (1, 3) and "full" in ended.stdout + ended.stderr, ended
    assert scratch.read("never") is None
    cut_off, oldest = run_ids()
    assert oldest == large["run_id"]
    disk.start("delete", oldest, *server).wait().ok()
    assert run_ids() == [cut_off]
    (scratch.home / "big").write_bytes(random.Random(1).randbytes(2 * MIB))
    start_run(scratch.model(DONE), "--copy-in", scratch.home / "big").wait().expect("completed")
