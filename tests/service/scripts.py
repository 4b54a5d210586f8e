"""What the scripted model has a run do, and the means to hold a run at a known point."""

import fcntl
import threading
from pathlib import Path

from harness import PATIENCE_SECONDS, until
from scripted_model import Request, reply


def typing(*lines: str) -> str:
    """A reply that enters each line. The duration is long: only the prompt's return ends the wait."""
    return reply(*((f"{line}\n", 120) for line in lines))


def note(word: str) -> str:
    """A command that adds to the run's ledger, where being typed twice, or into another shell, shows."""
    return f'echo "{word} $$ $EXECUTOR" >> "$RUN.ledger"'


class Gate:
    """Holds the shells that run `Gate.WAIT` in `folder` until it is opened, at no cost in CPU."""

    WAIT = "echo >> arrivals; flock --shared gate true"

    def __init__(self, folder: Path) -> None:
        self._arrivals = folder / "arrivals"
        self._arrivals.touch()
        self._lock = (folder / "gate").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *_: object) -> None:
        self.open()

    @property
    def arrivals(self) -> int:
        return len(self._arrivals.read_text())

    def reached(self, shells: int = 1) -> None:
        until(lambda: self.arrivals >= shells, f"{shells} shells to reach the gate")

    def open(self) -> None:
        self._lock.close()


class Held:
    """A turn that the model takes only once it is released."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._asked, self._released = threading.Event(), threading.Event()

    def __call__(self, _: Request) -> str:
        self._asked.set()
        self._released.wait(2 * PATIENCE_SECONDS)
        return self._text

    def reached(self) -> None:
        until(self._asked.is_set, "the model to be asked")

    def release(self) -> None:
        self._released.set()
