"""File locks, which the kernel drops when their holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from torchmatrix.system import console
from torchmatrix.system.paths import cache

# Not under TMPDIR or a cache: every user and runner of this host must find the same file.
_HOST_LOCK = Path("/tmp/torchmatrix.lock")


def exclusive(name: str) -> AbstractContextManager[object]:
    """Keeps two threads or two runs from making the same thing at once."""
    from filelock import FileLock  # here, since a command with nothing to make should start quickly

    cache("locks").mkdir(parents=True, exist_ok=True)
    return FileLock(cache("locks", name))


def building() -> AbstractContextManager[None]:
    """Any number of runs may build, but none while another one is timing."""
    return _host_lock(fcntl.LOCK_SH, "Waiting for another run on this host to finish timing.")


def timing() -> AbstractContextManager[None]:
    """No other run builds or times meanwhile."""
    return _host_lock(fcntl.LOCK_EX, "Waiting for another run on this host.")


@contextmanager
def _host_lock(mode: int, waiting: str) -> Iterator[None]:
    """Plain flock: it needs a shared mode, and every version of torchmatrix must respect it."""
    with suppress(FileExistsError):
        os.close(os.open(_HOST_LOCK, os.O_CREAT | os.O_EXCL))
        _HOST_LOCK.chmod(0o666)
    # NFS gives an exclusive lock only to a writer. Another user's file may be closed to writers.
    with _HOST_LOCK.open("r+" if os.access(_HOST_LOCK, os.W_OK) else "r") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            console.say(waiting)
            fcntl.flock(file, mode)
        yield
