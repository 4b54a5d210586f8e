"""Unpacking an archive over what an earlier download left."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from deckhand import archive

# Root then meets file permissions as any other owner does.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def tar(entries: dict[str, bytes | Path]) -> bytes:
    """A path stands for a link to it."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as opened:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type = tarfile.SYMTYPE
                member.linkname = str(content)
                opened.addfile(member)
            else:
                member.size = len(content)
                opened.addfile(member, io.BytesIO(content))
    return file.getvalue()


def files(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_archive_that_is_cut_short_replaces_nothing(tmp_path):
    archive.unpack(io.BytesIO(tar({"a": b"old", "b": b"old"})), tmp_path)
    cut_short = tar({"a": b"new", "b": b"new" * 10_000})[:20_000]
    with pytest.raises(tarfile.ReadError):
        archive.unpack(io.BytesIO(cut_short), tmp_path)
    assert files(tmp_path) == {"a": b"old", "b": b"old"}
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_read_only_files_and_folders_are_replaced_and_others_are_kept(scratch):
    archive.unpack(io.BytesIO(tar({"out/a": b"old", "out/kept": b"old"})), "results")
    Path("results/out/a").chmod(0o444)
    Path("results/out").chmod(0o555)
    Path("new.tar").write_bytes(tar({"out/a": b"new", "out/b": b"new"}))

    program = "from deckhand import archive; archive.unpack(open('new.tar', 'rb'), 'results')"
    subprocess.run([*UNPRIVILEGED, sys.executable, "-c", program], check=True)
    assert files(Path("results")) == {"out/a": b"new", "out/b": b"new", "out/kept": b"old"}
    assert Path("results/out").stat().st_mode & 0o777 == 0o555
    Path("results/out").chmod(0o755)


def test_an_entry_that_leads_out_is_left_out_and_the_rest_is_kept(tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "door").symlink_to(tmp_path)
    entries = {"../climbed": b"x", "door/entered": b"x", "link": Path("door/x"), "z": b"kept"}
    with pytest.raises(tarfile.FilterError):
        archive.unpack(io.BytesIO(tar(entries)), folder)
    assert (os.listdir(tmp_path), sorted(os.listdir(folder))) == (["folder"], ["door", "z"])


def test_a_folder_in_a_files_place_stays_and_the_rest_is_kept(tmp_path):
    archive.unpack(io.BytesIO(tar({"a/inner": b"old"})), tmp_path)
    with pytest.raises(IsADirectoryError):
        archive.unpack(io.BytesIO(tar({"a": b"new", "b": b"new"})), tmp_path)
    assert files(tmp_path) == {"a/inner": b"old", "b": b"new"}
