"""Memory as proportional set size, which counts a shared page once however many processes map it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def mib(pids: Iterable[int]) -> float:
    kib = 0
    for pid in pids:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        kib += int(re.findall(r"^Pss:\s+(\d+) kB", rollup, re.MULTILINE)[0])
    return kib / 1024


def with_descendants(*roots: int) -> list[int]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_bytes().rpartition(b") ")[2].split()[:2]
            if state != b"Z":
                children[int(parent)].append(int(stat.parent.name))
    family = list(roots)
    for pid in family:
        family.extend(children[pid])
    return family
