"""Sandboxes, checkpoints, diff and apply."""

import contextlib
import os
import pickle
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import Scratch
from scripted_model import DONE, reply

from deckhand import (
    Applied,
    ApplyRefusedError,
    Captured,
    ChangedFile,
    Client,
    DeckhandError,
    Run,
    SandboxSettings,
    Terminal,
    channel,
    requests,
)
from deckhand.v1 import executor_pb2, executor_pb2_grpc

from .scripts import using


@pytest.fixture
def client(scratch: Scratch) -> Iterator[Client]:
    (scratch.work / "a").write_text("0\n")
    (scratch.work / "b").write_text("0\n")
    with Client() as local:
        yield local


def sandboxed(scratch: Scratch, client: Client, *lines: str, **settings) -> Run:
    """A completed run that typed one line in each step."""
    model = scratch.model(*(reply((f"{line}\n", 30)) for line in lines), DONE)
    run = client.start("Edit.", sandbox=True, network="none", confirm="never", **using(model), **settings)
    result = run.wait()
    assert result.run_outcome == "completed", result.detail
    return run


def test_a_sandboxed_run_changes_nothing_until_it_is_applied(scratch, client):
    run = sandboxed(scratch, client, "echo 1 > a", "echo 2 > c; rm b; echo 3 > /tmp/outside")
    result = run.result()
    assert (result.sandboxed, result.lent_workdir) == (True, str(scratch.work))
    assert result.checkpoint_step == result.steps_used

    diff = run.diff()
    assert diff.files == (
        ChangedFile("a", "modified"),
        ChangedFile("b", "deleted"),
        ChangedFile("c", "added"),
    )
    assert (diff.omitted > 0, diff.warnings) == (True, ())
    subprocess.run(["git", "apply", "--check"], input=diff.patch, check=True)
    assert [file.path for file in run.diff(1).files] == ["a"]
    assert run.diff(0).files == ()
    names = run.diff(names_only=True, all=True)
    assert (ChangedFile("/tmp/outside", "added") in names.files, names.patch, names.omitted) == (True, b"", 0)

    assert [scratch.read(name) for name in "abc"] == ["0\n", "0\n", None]
    assert run.apply() == Applied(str(scratch.work), 3)
    assert [scratch.read(name) for name in "abc"] == ["1\n", None, "2\n"]


def test_a_patch_of_many_pieces_arrives_whole(scratch, client):
    patch = sandboxed(scratch, client, "seq 400000 > long").diff().patch
    subprocess.run(["git", "apply"], input=patch, check=True)
    assert scratch.read("long").split() == [str(n) for n in range(1, 400_001)]


def test_an_apply_that_is_refused_raises(scratch, client):
    (scratch.work / ".git/hooks").mkdir(parents=True)
    run = sandboxed(scratch, client, "echo 1 > a; echo true > .git/hooks/pre-commit")
    with pytest.raises(ApplyRefusedError, match="allow_git_config") as refusal:
        run.apply()
    assert (refusal.value.conflicts, refusal.value.git_config) == ((), (".git/hooks/pre-commit",))

    (scratch.work / "a").write_text("mine\n")
    with pytest.raises(ApplyRefusedError, match="have changed there") as refusal:
        run.apply(allow_git_config=True)
    assert pickle.loads(pickle.dumps(refusal.value)).conflicts == ("a",)
    assert (scratch.read("a"), scratch.read(".git/hooks/pre-commit")) == ("mine\n", None)

    run.apply(allow_git_config=True, exclude=["a"])
    assert (scratch.read("a"), scratch.read(".git/hooks/pre-commit")) == ("mine\n", "true\n")


def test_a_fork_has_the_files_of_its_step_and_a_mount_is_named_from_here(scratch, client):
    (scratch.root / "data").mkdir()
    (scratch.root / "data/word").write_text("lent\n")
    run = sandboxed(scratch, client, "cp ../data/word a", "echo later > a", mount=["../data"])

    fork = run.fork(1, **using(scratch.model(DONE, reply(("cp a c\n", 30)), DONE)))
    assert fork.wait().run_outcome == "completed"
    fork.apply()
    assert scratch.read("c") == "lent\n"


def test_checkpoints_need_no_sandbox_and_say_when_they_stop(scratch, client):
    model = scratch.model(reply(("echo 1 > a\n", 30)), reply(("head -c 3M /dev/urandom > big\n", 30)), DONE)
    run = client.start("Edit.", checkpoint="on", checkpoint_limit="1Mi", **using(model))
    result = run.wait()
    assert (result.sandboxed, result.lent_workdir, result.checkpoint_step) == (False, None, 1)
    diff = run.diff()
    assert (diff.files, len(diff.warnings)) == ((ChangedFile("a", "modified"),), 1)

    plain = client.start("Nothing.", **using(scratch.model(DONE)))
    assert plain.wait().checkpoint_step is None
    with pytest.raises(DeckhandError, match="has no checkpoints"):
        plain.diff()


def test_only_an_archives_name_is_made_absolute(scratch):
    names = ["debian:12", "ghcr.io/a/b", "a.tar.zst", "./a", "oci-archive:a", "/a"]
    here = scratch.work
    expected = ["debian:12", "ghcr.io/a/b", f"{here}/a.tar.zst", f"{here}/a", f"oci-archive:{here}/a", "/a"]
    assert [requests.absolute_image(name) for name in names] == expected


def test_over_an_image_only_a_relative_workdir_is_lent(scratch):
    def sent(**settings) -> tuple[str, list[str]]:
        message = requests.run_settings({"image": "debian:12", **settings})
        requests.make_paths_absolute(message, default_workdir=".")
        return message.workdir, list(message.mount)

    assert sent() == ("", [])
    assert sent(workdir="/usr") == ("/usr", [])
    assert sent(workdir=".", mount=["."]) == sent(workdir=".") == (str(scratch.work), [str(scratch.work)])


def test_a_terminal_in_a_sandbox_sees_what_it_is_lent_and_changes_nothing(scratch):
    for name in ("lent", "other"):
        (scratch.root / name).mkdir()
    sandbox = SandboxSettings(network="none", mounts=[scratch.root / "lent"])
    with Terminal(workdir=scratch.work, sandbox=sandbox) as terminal:
        assert (terminal.workdir, terminal.warnings) == (str(scratch.work), ())
        assert terminal.run("touch new ../lent/new").state.exit_code == 0
        script = r"ls new ../*/new; grep -c : /proc/net/dev; printf '\xff' >&2; test -e ../other"
        assert terminal.capture(script) == Captured(1, b"../lent/new\n../work/new\nnew\n1\n", b"\xff")
    assert os.listdir(scratch.work) == os.listdir(scratch.root / "lent") == []


class OlderExecutor(executor_pb2_grpc.ExecutorServiceServicer):
    """Passes calls on to a real executor, less the field that an older one does not know."""

    def __init__(self, real: executor_pb2_grpc.ExecutorServiceStub) -> None:
        self._real = real

    def OpenSession(self, request, context):
        request.ClearField("sandbox")
        return self._real.OpenSession(request)

    def CloseSession(self, request, context):
        return self._real.CloseSession(request)


def test_a_terminal_that_got_no_sandbox_is_closed_and_refused(scratch):
    address, older = scratch.serve("executor").address, f"unix:{scratch.root}/older.sock"
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(grpc.insecure_channel(address, channel.options(address, None)))
        real = executor_pb2_grpc.ExecutorServiceStub(connection)
        server = grpc.server(stack.enter_context(ThreadPoolExecutor()))
        executor_pb2_grpc.add_ExecutorServiceServicer_to_server(OlderExecutor(real), server)
        server.add_insecure_port(older)
        server.start()
        stack.callback(server.stop, None)

        with pytest.raises(DeckhandError, match="too old"), Terminal(older, sandbox=SandboxSettings()):
            pytest.fail("the terminal opened")
        assert real.GetCapacity(executor_pb2.GetCapacityRequest()).open_sessions == 0


def test_a_wrong_sandbox_is_refused_before_anything_is_sent():
    with pytest.raises(ValueError, match="network is one of none, private, host"):
        Terminal(sandbox=SandboxSettings(network="off"))
    with pytest.raises(TypeError, match="write mounts as a list"):
        Terminal(sandbox=SandboxSettings(mounts="/data"))
    with pytest.raises(TypeError, match="write mount as a list"):
        requests.run_settings({"mount": "/data"})
