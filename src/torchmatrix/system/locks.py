"""File locks, which the kernel drops when their holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from torchmatrix.system import console
from torchmatrix.system.paths import cache
from torchmatrix.system.queue import in_order

_HOST_LOCK, _USE_LOCK = "torchmatrix.lock", "torchmatrix.use.lock"


def _host_file(name: str) -> Path:
    """Return the path of a lock file for the whole host.

    Every user and runner of this host must find the same file, so TMPDIR is not used. Runners that
    have cores and a cache of their own can each name another folder.
    """
    return Path(os.environ.get("TORCHMATRIX_LOCKS", "/tmp"), name)


def exclusive(name: str) -> AbstractContextManager[object]:
    """Return a lock that keeps two threads or two runs from making the same thing at once."""
    # Import it only here, since a command with nothing to make should start quickly.
    from filelock import FileLock

    cache("locks").mkdir(parents=True, exist_ok=True)
    return FileLock(cache("locks", name))


def using() -> AbstractContextManager[None]:
    """Return a lock that holds off cleaning, to be kept for as long as a command lives.

    A command needs its builds and scratch files while it waits, too.
    """
    return _locked(_host_file(_USE_LOCK), fcntl.LOCK_SH, "Waiting for `torchmatrix clean` to end.")


@contextmanager
def cleaning() -> Iterator[None]:
    """Wait for all other commands to end, and keep new ones out during the block."""
    with (
        _locked(_host_file(_USE_LOCK), fcntl.LOCK_EX, "Waiting for the runs on this host to end."),
        timing(),
    ):
        yield


def building() -> AbstractContextManager[None]:
    """Return the lock for building. Any number of runs may build, but none while one is timing."""
    return _in_turn(is_timing=False, seconds=None)


def timing(seconds: float | None = None) -> AbstractContextManager[None]:
    """Return the lock for timing. No other run builds or times meanwhile.

    Those that wait are told the expected `seconds`.
    """
    return _in_turn(is_timing=True, seconds=seconds)


@contextmanager
def _in_turn(*, is_timing: bool, seconds: float | None) -> Iterator[None]:
    mode = fcntl.LOCK_EX if is_timing else fcntl.LOCK_SH
    queue = _host_file(_HOST_LOCK).with_suffix(".queue")
    # This is shown only if the lock is held by a run that could take no ticket in the queue.
    waiting = "Waiting for another run on this host."
    with (
        in_order(queue, is_timing=is_timing, seconds=seconds),
        _locked(_host_file(_HOST_LOCK), mode, waiting),
    ):
        yield


@contextmanager
def _locked(path: Path, mode: int, waiting: str) -> Iterator[None]:
    """Hold a lock on the file during the block, and say `waiting` if it is taken.

    This is plain flock: it needs a shared mode, and every version of torchmatrix must respect it.
    """
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        path.chmod(0o666)
    # NFS gives an exclusive lock only to a writer. Another user's file may be closed to writers.
    with path.open("r+" if os.access(path, os.W_OK) else "r") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            console.say(waiting)
            fcntl.flock(file, mode)
        yield
