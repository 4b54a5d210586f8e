"""A relay between two Unix sockets, whose connections a test can cut."""

import contextlib
import math
import socket
import threading
from pathlib import Path


class Cable:
    def __init__(self, path: Path, to: str) -> None:
        self.address, self._to = f"unix:{path}", to.removeprefix("unix:")
        self.connections = 0
        self._bytes_until_cut: float = math.inf
        self._ends: list[socket.socket] = []
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)

    def __enter__(self) -> "Cable":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ends.append(self._listener)
        self.cut()
        for end in self._ends:
            end.close()

    def cut(self) -> None:
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut_after(self, count: int) -> None:
        """Cuts once, when this many more bytes have passed."""
        self._bytes_until_cut = count

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._ends += [near, far]
                self.connections += 1
                far.connect(self._to)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._bytes_until_cut -= len(data)
                if self._bytes_until_cut < 0:
                    self._bytes_until_cut = math.inf
                    self.cut()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
