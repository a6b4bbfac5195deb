"""A noisy neighbour: it takes one core in bursts."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# These give the seconds of a burst and of a pause.
PATTERNS = {
    "irregular": (lambda: random.expovariate(1), lambda: random.expovariate(1 / 2)),
    "regular": (lambda: 2.0, lambda: 8.0),
}


@contextmanager
def neighbour(present: bool, pattern: str = "irregular") -> Iterator[None]:
    process = subprocess.Popen([sys.executable, __file__, pattern]) if present else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


if __name__ == "__main__":
    parent, (burst, pause) = os.getppid(), PATTERNS[sys.argv[1]]
    time.sleep(random.random() * pause())
    while os.getppid() == parent:
        until = time.monotonic() + burst()
        while time.monotonic() < until:
            pass
        time.sleep(pause())
