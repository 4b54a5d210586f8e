"""Finds Deckhand's programs, which a wheel puts in this folder.

This stands apart from `deckhand`, and imports little, so that the command starts without loading gRPC.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def command(*, search_path: bool = True) -> str:
    """The `deckhand` program: in DECKHAND_BIN, else in the wheel, else on PATH."""
    if folder := os.environ.get("DECKHAND_BIN"):
        found, complaint = shutil.which("deckhand", path=folder), f"DECKHAND_BIN ({folder}) has no deckhand"
    else:
        found = shutil.which("deckhand", path=_HERE) or (shutil.which("deckhand") if search_path else None)
        complaint = "the deckhand program is missing; install the wheel that carries it, or set DECKHAND_BIN"
    if found is None:
        raise FileNotFoundError(complaint)
    return os.path.abspath(found)


def tools() -> str:
    """The self-contained executor and tmux: DECKHAND_TOOLS, else in DECKHAND_BIN, else in the wheel."""
    folders = [os.path.join(folder, "tools") for folder in (os.environ.get("DECKHAND_BIN"), _HERE) if folder]
    if named := os.environ.get("DECKHAND_TOOLS"):
        folders = [named]
    for folder in folders:
        if all(os.path.isfile(os.path.join(folder, name)) for name in ("deckhand-executor", "deckhand-tmux")):
            return os.path.abspath(folder)
    raise FileNotFoundError(
        f"deckhand-executor and deckhand-tmux are not in {' or '.join(folders)}; "
        "install the wheel that carries them, or set DECKHAND_TOOLS"
    )


def environment() -> dict[str, str]:
    """This process's environment, which names the bundled tmux if the machine has none."""
    variables = dict(os.environ)
    if "DECKHAND_TMUX" in variables or shutil.which("tmux"):
        return variables
    try:
        return {**variables, "DECKHAND_TMUX": os.path.join(tools(), "deckhand-tmux")}
    except FileNotFoundError:
        # The executor says how to install tmux, if one is ever needed.
        return variables


def main() -> None:
    """The `deckhand` command: becomes the real program."""
    try:
        # On PATH it would find itself.
        program = command(search_path=False)
    except FileNotFoundError as error:
        sys.exit(f"error: {error}")
    # Python ignores these, and every shell below would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [program, *sys.argv[1:]], environment())
