"""A network between two local processes that a test can cut."""

import contextlib
import socket
import threading


class Link:
    """Forwards a loopback port to another while it is entered as a context."""

    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._sockets: list[socket.socket] = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._forgotten: set[socket.socket] = set()

    def __enter__(self) -> "Link":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()
        self.heal()

    def url(self, direct: str) -> str:
        """The same URL by way of this link."""
        return direct.replace(f":{self._target[1]}/", f":{self.port}/")

    def forget(self) -> None:
        """Drops all further bytes of the connections so far, as a failover or a firewall's restart does."""
        self._forgotten.update(self._sockets)

    def stall(self) -> None:
        """Holds all bytes back and tells neither end, as a partition does."""
        self._flowing.clear()

    def heal(self) -> None:
        """Delivers what was held back, however late."""
        self._flowing.set()

    def reset(self) -> None:
        """Closes the connections so far."""
        while self._sockets:
            with self._sockets.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(source)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if source not in self._forgotten:
                    sink.sendall(data)
        self._flowing.wait()
        if source not in self._forgotten:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
