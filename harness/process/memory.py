"""A case's memory on the host."""

from __future__ import annotations

import re
import resource
import sys
from contextlib import suppress
from pathlib import Path


def peak() -> int:
    """Return the peak memory of this process, or of a larger child that it has waited for."""
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return in_bytes(max(resource.getrusage(who).ru_maxrss for who in whose))


def peak_of(pid: int) -> int:
    """Return the peak of another process, or 0 if it has ended."""
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0


def in_bytes(ru_maxrss: int) -> int:
    return ru_maxrss if sys.platform == "darwin" else ru_maxrss * 1024


def allocated(field: str) -> int | None:
    """Return VmRSS or VmHWM in bytes, less the pages of files, or None if it cannot be read.

    Those pages are mostly the libraries' code.
    """
    with suppress(OSError, KeyError):
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
        return (int(status[field]) - int(status["RssFile"])) * 1024
    return None
