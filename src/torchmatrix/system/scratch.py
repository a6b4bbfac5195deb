"""Temporary folders that do not pile up when a run is killed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchmatrix.system.paths import cache


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder on the cache's disk. Those of killed runs are removed first."""
    root = cache("scratch")
    root.mkdir(parents=True, exist_ok=True)
    here = os.uname().nodename  # A cluster's nodes may share one cache.
    for old in root.glob(f"{here}_*"):
        owner = old.name.removeprefix(f"{here}_").partition("_")[0]
        if owner.isdigit() and not is_alive(int(owner)):
            shutil.rmtree(old, ignore_errors=True)
    prefix = f"{here}_{os.getpid()}_"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=root, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
