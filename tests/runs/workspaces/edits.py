"""A program that describes the current folder. Given a seed and a count, it first edits that at random."""

import hashlib
import os
import random
import shutil
import stat
import sys

NAMES = [b"a", b"b", b"c", b"with space", b"new\nline", b"\xff\xfe", b"-n", b".wh.a", "é".encode()]
ACTIONS = ["write", "folder"] * 4 + ["overwrite", "chmod", "move"] * 2 + ["link", "twin", "pipe", "remove"]
SIZES = [0, 1, 100, 70_000, 600_000]


def paths() -> list[bytes]:
    found = []
    for folder, folders, files in os.walk(b"."):
        found += [os.path.join(folder, name) for name in folders + files]
    return sorted(found)


def remove(path: bytes) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def overwrite(file: bytes, chance: random.Random) -> None:
    """Keeps the size and the time of modification."""
    before = os.stat(file)
    with open(file, "r+b") as opened:
        opened.seek(chance.randrange(before.st_size + 1))
        opened.write(chance.randbytes(min(9, before.st_size - opened.tell())))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit(chance: random.Random) -> None:
    kinds = {path: stat.S_IFMT(os.lstat(path).st_mode) for path in paths()}
    files = [path for path, kind in kinds.items() if kind == stat.S_IFREG]
    folders = [path for path, kind in kinds.items() if kind == stat.S_IFDIR]
    new = os.path.join(chance.choice([b".", *folders]), chance.choice(NAMES))
    others = [path for path in kinds if not (path + b"/").startswith(new + b"/")]
    action = chance.choice(ACTIONS)
    if action == "overwrite" and files:
        overwrite(chance.choice(files), chance)
    elif action == "chmod" and files + folders:
        os.chmod(chance.choice(files + folders), 0o700 | chance.randrange(0o100))
    elif action == "remove" and kinds:
        remove(chance.choice(list(kinds)))
    else:
        remove(new)
        create(action, new, chance, [path for path in others if not new.startswith(path + b"/")])


def create(action: str, new: bytes, chance: random.Random, others: list[bytes]) -> None:
    files = [path for path in others if stat.S_ISREG(os.lstat(path).st_mode)]
    if action == "folder":
        os.mkdir(new)
    elif action == "link":
        os.symlink(chance.choice([b"..", b"/nowhere", *NAMES]), new)
    elif action == "pipe":
        os.mkfifo(new)
    elif action == "twin" and files:
        os.link(chance.choice(files), new)
    elif action == "move" and others:
        # An overlay refuses to rename a folder of its base, and `mv` then copies it.
        assert os.spawnlp(os.P_WAIT, "mv", "mv", "-T", "--", chance.choice(others), new) == 0
    else:
        with open(new, "wb") as file:
            file.write(chance.randbytes(chance.choice(SIZES)))


def describe() -> str:
    """A digest of the bytes, modes and symbolic links; and one of the hard links and files' times as well."""
    contents, details = hashlib.sha256(), hashlib.sha256()
    first_names: dict[tuple[int, int], bytes] = {}
    for path in paths():
        found = os.lstat(path)
        held = os.readlink(path) if stat.S_ISLNK(found.st_mode) else b""
        if stat.S_ISREG(found.st_mode):
            with open(path, "rb") as file:
                held = file.read()
            first_name = first_names.setdefault((found.st_dev, found.st_ino), path)
            details.update(repr((first_name, found.st_mtime_ns)).encode())
        contents.update(repr((path, found.st_mode, hashlib.sha256(held).digest())).encode())
    return f"tree {contents.hexdigest()[:16]} {details.hexdigest()[:16]}"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        seeded = random.Random(sys.argv[1])
        for _ in range(int(sys.argv[2])):
            edit(seeded)
    print(describe())
