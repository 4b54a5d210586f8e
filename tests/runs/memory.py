"""The most memory that a process has held, besides the pages of its own program."""

import contextlib
import re
from pathlib import Path

from harness import Process, until


def peak_mib(process: Process, seconds: float = 240) -> float:
    """Waits for the process to exit. `wait4` would count the memory of the Python that started it too."""
    readings = []

    def has_exited() -> bool:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            if sizes := re.findall(r"^(?:VmHWM|RssFile):\s+(\d+) kB", status, re.MULTILINE):
                readings.append([int(size) for size in sizes])
        return process.popen.poll() is not None

    until(has_exited, "the process to exit", seconds)
    peaks, mapped = zip(*readings, strict=True)
    return (max(peaks) - max(mapped)) / 1024
