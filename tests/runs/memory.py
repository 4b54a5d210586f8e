"""The most memory that a process has held."""

import contextlib
import re
from pathlib import Path

from harness import Process, until


def peak_mib(process: Process, seconds: float = 240) -> float:
    """Waits for the process to exit. `wait4` would count the memory of the Python that started it too."""
    peaks_kib = []

    def has_exited() -> bool:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks_kib.extend(map(int, re.findall(r"^VmHWM:\s+(\d+) kB", status, re.MULTILINE)))
        return process.popen.poll() is not None

    until(has_exited, "the process to exit", seconds)
    return peaks_kib[-1] / 1024
