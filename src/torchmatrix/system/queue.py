"""The runs that hold the host's lock or wait for it, in the order in which they came.

Each has a ticket: a file that it keeps locked for as long as it lives.
"""

import fcntl
import getpass
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.system import console

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Ticket:
    who: str
    is_timing: bool  # Otherwise it builds, which others may do at the same time.
    seconds: float | None  # It expects to take this long.
    since: float  # This is when it took the lock, or else when it joined the queue.


@contextmanager
def in_order(folder: Path, *, is_timing: bool, seconds: float | None) -> Iterator[None]:
    """Wait for all the runs that came earlier and cannot share the host with us."""
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o1777)
    if not os.access(folder, os.W_OK):  # Skip the queue. The lock itself still keeps runs apart.
        yield
        return
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=f"{time.time_ns():020}-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path = Path(file.name)
        path.chmod(0o644)
        json.dump([f"{_user()} (process {os.getpid()})", is_timing, seconds], file)
        file.flush()
        told = None
        while ahead := [
            ticket for ticket in _tickets(folder, before=path) if is_timing or ticket.is_timing
        ]:
            if told != len(ahead):
                console.say(_message(ahead))
            told = len(ahead)
            time.sleep(_POLL_SECONDS)
        os.utime(path)
        yield


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def _tickets(folder: Path, before: Path) -> Iterator[Ticket]:
    for path in sorted(entry for entry in folder.iterdir() if entry < before):
        with suppress(OSError, ValueError, TypeError), path.open() as file:
            who, is_timing, seconds = json.loads(file.read(1000))
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                who = "".join(filter(str.isprintable, who))
                yield Ticket(who, is_timing, seconds and float(seconds), path.stat().st_mtime)
            else:
                path.unlink()  # Nobody holds this ticket, so its run was killed.


def _message(ahead: list[Ticket]) -> str:
    first, *rest = ahead
    text = f"Waiting for another run on this host: {first.who} is "
    text += "timing" if first.is_timing else "building"
    if rest:
        text += f", with {len(rest)} more in line before us"
    if not all(ticket.seconds for ticket in ahead):
        return f"{text}. How long that takes is not known."
    left = max((first.seconds or 0) - (time.time() - first.since), 0)
    return (
        f"{text}. About {console.clock(left + sum(ticket.seconds or 0 for ticket in rest))} to go."
    )
