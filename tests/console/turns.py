"""Turns for the scripted model."""

import json
import threading
from collections.abc import Iterator

from scripted_model import Json, Request, reply

# Whatever in it came alive would mark the page, or ask for a file.
MARKUP = '</title><script>document.body.id="owned"</script><img src=/beside.png onerror=document.body.id=1>'


def typing(*lines: str, **fields: str) -> str:
    return json.dumps({**json.loads(reply(*((f"{line}\n", 30) for line in lines))), **fields})


RISKY = typing("rm -rf build", "echo cleaned-$((6*7))")


class Held:
    """A turn whose text is streamed up to the end of `until`, and no further before `release`."""

    def __init__(self, text: str, until: str = "") -> None:
        cut = text.index(until) + len(until)
        self._parts = text[:cut], text[cut:]
        self._released = threading.Event()

    def release(self) -> None:
        self._released.set()

    def __call__(self, _: Request) -> Json:
        return {"chunks": self._chunks()}

    def _chunks(self) -> Iterator[bytes]:
        yield _frame({"role": "assistant", "content": self._parts[0]})
        self._released.wait()
        yield _frame({"content": self._parts[1]}, "stop")
        yield b"data: [DONE]\n\n"


def _frame(delta: Json, finish: str | None = None) -> bytes:
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()
