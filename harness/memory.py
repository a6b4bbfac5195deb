"""A case's memory on the host, and how glibc's allocator treats it."""

from __future__ import annotations

import ctypes
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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


def keep_freed() -> None:
    """From now on, as with MALLOC_MMAP_MAX_=0 and a large MALLOC_TRIM_THRESHOLD_."""
    with suppress(AttributeError):  # another C library
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
