"""Files and folders as the tar archives that both services take and give."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

CHUNK_BYTES = 256 << 10
TEMPORARY_PREFIX = ".deckhand-"


def pack(path: str | os.PathLike[str], into: IO[bytes], name: str | None = None) -> None:
    """Writes `path` under `name` or its own, or a folder's contents if it is a string that ends in `.`."""
    is_contents = name is None and packed_name(path) == "."
    with tarfile.open(fileobj=into, mode="w") as archive:
        if is_contents:
            for entry in sorted(os.listdir(path)):
                archive.add(os.path.join(path, entry), entry)
        else:
            archive.add(os.path.realpath(path), name or packed_name(path))


def packed_name(path: str | os.PathLike[str]) -> str:
    """What `pack` calls a path by default, which is `.` for a folder's contents."""
    return "." if os.path.basename(path) == "." else os.path.basename(os.path.abspath(path))


def chunks(archive: IO[bytes]) -> Iterator[bytes]:
    """Reads by offset, so that a second try is not disturbed by what is left of the first."""
    archive.flush()
    offset = 0
    while chunk := os.pread(archive.fileno(), CHUNK_BYTES, offset):
        offset += len(chunk)
        yield chunk


def unpack(archive: IO[bytes], folder: str | os.PathLike[str]) -> None:
    """Unpacks the whole archive into a temporary folder, and only then moves its files into `folder`.

    A model wrote these files, so nothing may land outside `folder`, or link out of it. Such an entry is left
    out, and its `tarfile.FilterError` is raised once the others are in place.
    """
    archive.seek(0)
    os.makedirs(folder, exist_ok=True)
    errors: list[Exception] = []

    def if_safe(member: tarfile.TarInfo, staging: str) -> tarfile.TarInfo | None:
        try:
            # A link may lead out by way of one that is in the folder already, or of one in the archive.
            tarfile.data_filter(member, os.fspath(folder))
            return tarfile.data_filter(member, staging)
        except tarfile.FilterError as error:
            errors.append(error)
            return None

    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder) as staging:
        with tarfile.open(fileobj=archive, mode="r:") as opened:
            opened.extractall(staging, filter=if_safe)
        _move_contents(Path(staging), Path(folder), errors)
    if errors:
        raise errors[0]


def _move_contents(source: Path, destination: Path, errors: list[Exception]) -> None:
    """An entry that cannot take its place adds to `errors`, and the others still take theirs."""
    for entry in sorted(source.iterdir()):
        place = destination / entry.name
        try:
            if _is_folder(entry) and _is_folder(place):
                with _writable(place):
                    _move_contents(entry, place, errors)
            else:
                _replace(entry, place)
        except OSError as error:
            errors.append(error)


def _replace(entry: Path, place: Path) -> None:
    """A rename needs no permission on the old file, and follows no link that is in its place."""
    if _is_folder(entry):
        place.unlink(missing_ok=True)
    try:
        entry.replace(place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The place is on another mount, so the entry is copied to that first.
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=place.parent) as near:
            os.replace(shutil.move(entry, near), place)


@contextlib.contextmanager
def _writable(folder: Path) -> Iterator[None]:
    """An earlier copy may have left a read-only folder."""
    if os.access(folder, os.W_OK | os.X_OK):
        yield
        return
    mode = stat.S_IMODE(folder.stat().st_mode)
    folder.chmod(mode | stat.S_IRWXU)
    try:
        yield
    finally:
        folder.chmod(mode)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
