"""Tells when a launch is a server that waits for requests, which nobody is going to send."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from time import monotonic

from . import orphans

_LISTENING, _CONNECTED = "0A", "01"  # These are the kernel's codes for a socket's state.
_MOST_IDLE_SHARE = 0.02  # An event loop that has nothing to do still takes some CPU.


class IdleWatch:
    def __init__(self, pid: int, patience: float) -> None:
        self._pid, self._patience = pid, patience
        self._next_look = monotonic() + 1
        self._cpu_seconds: float | None = None

    def waiting_port(self) -> int | None:
        """Return the port on which the launch has only waited since the last look, if any.

        A look reads much of /proc, so this takes one only every few seconds.
        """
        if monotonic() < self._next_look:
            return None
        self._next_look = monotonic() + self._patience
        family = orphans.family_of(self._pid)
        earlier, self._cpu_seconds = self._cpu_seconds, sum(map(_cpu_seconds, family))
        if earlier is None or self._cpu_seconds - earlier > _MOST_IDLE_SHARE * self._patience:
            return None
        ports = _ports_by_state(family)
        return None if _CONNECTED in ports else ports.get(_LISTENING)


def _cpu_seconds(pid: int) -> float:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return 0.0


def _ports_by_state(family: list[int]) -> dict[str, int]:
    """Return a port for each state that one of these processes' TCP sockets is in."""
    held, ports = set(), {}
    for pid in family:
        with suppress(OSError):
            held |= {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in Path(f"/proc/{family[0]}/net/{table}").read_text().splitlines()[1:]:
                _, address, _, state, *_, inode = row.split()[:10]
                if f"socket:[{inode}]" in held:
                    ports[state] = int(address.rpartition(":")[2], 16)
    return ports
