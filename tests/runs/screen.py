"""`deckhand` on a pseudo-terminal, as a person runs it."""

import contextlib
import fcntl
import os
import termios
import threading

from harness import Argument, Scratch, until


class Screen:
    def __init__(self, scratch: Scratch, *arguments: Argument) -> None:
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (40, 120))
        self.process = scratch.start(
            *arguments,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self._received = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 65536):
                self._received += data

    @property
    def text(self) -> str:
        return bytes(self._received).decode(errors="replace")

    def await_text(self, text: str) -> None:
        try:
            until(lambda: text in self.text, repr(text))
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the screen has {self.text!r}") from None

    def press(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def wait(self) -> int:
        code = self.process.wait().code
        self._reader.join(10)
        os.close(self._master)
        return code
