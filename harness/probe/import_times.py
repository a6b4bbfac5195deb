"""Where the time of `import torch` goes, by Python's own -X importtime in a new process."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import defaultdict

from ..protocol import Failure, ImportTimes

_LINE = re.compile(r"^import time:\s*(\d+) \|\s*\d+ \|\s*(\S+)$", re.M)


def import_times(limit: float) -> ImportTimes | Failure:
    command = [sys.executable, "-X", "importtime", "-c", "import torch"]
    try:
        process = subprocess.run(command, capture_output=True, timeout=limit, errors="replace")
    except subprocess.TimeoutExpired:
        return Failure("timeout", f"had not returned after {limit:.0f} s")
    seconds: dict[str, float] = defaultdict(float)
    for microseconds, module in _LINE.findall(process.stderr):
        parts = module.split(".")
        seconds[".".join(parts[:2]) if parts[0] == "torch" else parts[0]] += int(microseconds) / 1e6
    return ImportTimes(dict(seconds))
