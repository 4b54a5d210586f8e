"""Files and folders as the tar archives that both services take and give."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Iterator
from typing import IO

CHUNK_BYTES = 256 << 10


def pack(path: str | os.PathLike[str], into: IO[bytes]) -> None:
    """Writes `path` under its own name, or a folder's contents if it is a string that ends in `.`."""
    is_contents = os.path.basename(path) == "."
    with tarfile.open(fileobj=into, mode="w") as archive:
        if is_contents:
            for name in sorted(os.listdir(path)):
                archive.add(os.path.join(path, name), name)
        else:
            archive.add(os.path.realpath(path), os.path.basename(os.path.abspath(path)))


def chunks(archive: IO[bytes]) -> Iterator[bytes]:
    """Reads by offset, so that a second try is not disturbed by what is left of the first."""
    archive.flush()
    offset = 0
    while chunk := os.pread(archive.fileno(), CHUNK_BYTES, offset):
        offset += len(chunk)
        yield chunk


def unpack(archive: IO[bytes], folder: str | os.PathLike[str]) -> None:
    """A model wrote these files, so nothing may land outside `folder`, or link out of it."""
    archive.seek(0)
    os.makedirs(folder, exist_ok=True)
    with tarfile.open(fileobj=archive, mode="r:") as opened:
        opened.extractall(folder, filter="data")
