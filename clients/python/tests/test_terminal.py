"""The terminal alone."""

import os
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Scratch, is_alive, until

from deckhand import CopyWarning, DeckhandError, ScriptResult, Terminal

from .cable import Cable
from .scripts import HELD


@pytest.fixture
def terminal(scratch: Scratch) -> Iterator[Terminal]:
    with Terminal(env={"NAME": "world"}) as opened:
        yield opened


def test_run_gives_new_output_and_the_exit_code(scratch, terminal):
    output = terminal.run("echo hello $NAME from $PWD; (exit 3)")
    assert f"\nhello world from {scratch.work}\n" in output.text
    assert (output.state.activity, output.state.exit_code) == ("at_prompt", 3)

    output = terminal.run("true")
    assert ("hello" in output.text, output.state.exit_code) == (False, 0)
    assert "hello world" in terminal.read().screen


def test_a_program_can_be_answered_and_interrupted(terminal):
    assert terminal.send("read -r word; echo ${word^^}\n", 30).activity == "waiting_for_input"
    assert "SHOUT" in terminal.run("shout").text

    state = terminal.run("sleep 600", 0.1).state
    assert (state.activity, state.exit_code) == ("running", None)
    until(lambda: terminal.read().state.program == "sleep", "sleep to start")
    assert terminal.send("C-c", 30).exit_code == 130


def test_interrupt_ends_another_threads_wait(scratch, terminal):
    with ThreadPoolExecutor() as pool:
        # One process throughout: bash itself loses a Ctrl-C that falls between two commands.
        waiting = pool.submit(terminal.send, "sh -c ': > held; exec sleep 600'\n", 3600)
        until((scratch.work / "held").exists, "the command to start")
        terminal.interrupt()
        waiting.result(60)
    until(lambda: terminal.read().state.activity == "at_prompt", "the prompt")


def test_long_output_keeps_its_head_and_tail(terminal):
    output = terminal.run("seq 20000", max_bytes=500)
    assert "\n1\n2\n" in output.text and "\n20000\n" in output.text
    assert f"{output.omitted_bytes} bytes omitted" in output.text


def test_a_shell_that_exits_is_reported_and_replaced(terminal):
    state = terminal.run("exit 7").state
    assert (state.activity, state.exit_code) == ("shell_exited", 7)
    assert "\n42\n" in terminal.run("echo $((6 * 7))").text


def test_a_script_runs_beside_the_terminal(terminal):
    terminal.run("export NAME=changed")
    assert terminal.script("echo $NAME; exit 4") == ScriptResult(4, "world\n")
    assert terminal.script("sleep 600", timeout=0.1).exit_code is None


def test_a_script_has_its_own_variables_and_a_file_for_its_result(terminal):
    script = 'echo $NAME; echo $N > "$OUT"'
    own = {"env": {"N": "7"}, "result_variable": "OUT"}
    assert terminal.script(script, **own) == ScriptResult(0, "world\n", "7\n")
    assert terminal.capture(script, **own).result == "7\n"
    assert terminal.script("echo $N") == ScriptResult(0, "\n")


def test_files_go_both_ways(scratch, terminal):
    data = os.urandom(1 << 20)
    (scratch.root / "data").write_bytes(data)
    terminal.upload(scratch.root / "data", "in")
    terminal.download("in", scratch.root / "back")

    assert (scratch.work / "in/data").read_bytes() == (scratch.root / "back/in/data").read_bytes() == data
    with pytest.raises(DeckhandError, match="missing"):
        terminal.download("missing")


def test_a_download_warns_of_what_it_left_out(scratch, terminal):
    terminal.run("mkdir out; touch out/file; mkfifo out/queue")
    with pytest.warns(CopyWarning, match="queue"):
        terminal.download("out", scratch.root / "back")
    assert os.listdir(scratch.root / "back/out") == ["file"]


def test_a_download_cannot_link_out_of_its_folder(scratch, terminal):
    terminal.run(f"mkdir out; ln -s {scratch.home} out/link")
    with pytest.raises(tarfile.FilterError):
        terminal.download("out", scratch.root / "back")
    assert not os.path.lexists(scratch.root / "back/out/link")


def test_leaving_the_block_ends_the_shell_and_the_executor(scratch):
    with pytest.raises(KeyError), Terminal() as terminal:
        terminal.run("echo $$ > pid")
        assert Path(terminal.tmux_socket).is_socket()
        raise KeyError

    until(lambda: not is_alive(int(scratch.read("pid"))), "the shell to end")
    assert list(scratch.tmp.glob("deckhand-py-*")) == []
    with pytest.raises(RuntimeError, match="not open"):
        terminal.read()


def test_a_workdir_that_is_missing_is_named(scratch):
    with pytest.raises(DeckhandError, match="nowhere"), Terminal(workdir=scratch.root / "nowhere"):
        pass
    assert list(scratch.tmp.glob("deckhand-py-*")) == []


def test_a_broken_connection_types_nothing_twice_and_loses_no_output(scratch):
    cable = Cable(scratch.root / "cable", scratch.serve("executor").address)
    with cable, Terminal(cable.address) as terminal, ThreadPoolExecutor() as pool:
        watched = terminal.watch()
        raw = next(watched)
        running = pool.submit(terminal.run, f"echo once >> log; echo $((6 * 7)); {HELD}; echo $((7 * 7))")
        until((scratch.work / "held").exists, "the command to start")
        cable.cut()
        until(lambda: cable.connections == 2, "the client to connect again")
        (scratch.work / "go").touch()

        output = running.result(60)
        assert ("\n42\n49\n" in output.text, output.state.exit_code) == (True, 0)
        while b"49\r\n" not in raw:
            raw += next(watched)
        assert raw.count(b"42\r\n") == 1
        watched.close()
    assert scratch.read("log") == "once\n"
