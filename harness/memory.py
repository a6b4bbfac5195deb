"""A case's memory on the host."""

from __future__ import annotations

import re
import resource
import sys
from contextlib import suppress
from pathlib import Path


def peak() -> int:
    """Of this process, or of the largest that it has started and waited for."""
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    most = max(resource.getrusage(who).ru_maxrss for who in whose)
    return most if sys.platform == "darwin" else most * 1024


def allocated(field: str) -> int | None:
    """VmRSS or VmHWM, less the pages of files, which are mostly the libraries' code."""
    with suppress(OSError, KeyError):
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
        return (int(status[field]) - int(status["RssFile"])) * 1024
    return None
