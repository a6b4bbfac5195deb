"""Tells when a launch is a server that waits for requests, which nobody is going to send."""

from __future__ import annotations

import ipaddress
import os
import sys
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
        earlier, self._cpu_seconds = self._cpu_seconds, sum(map(cpu_seconds, family))
        if earlier is None or self._cpu_seconds - earlier > _MOST_IDLE_SHARE * self._patience:
            return None
        ports = {state: port for state, _, port in _sockets_of(family)}
        return None if _CONNECTED in ports else ports.get(_LISTENING)


def addresses_of(family: list[int]) -> set[tuple[str, int]]:
    """Return the hosts and ports at which these processes can be reached."""
    return {(host, port) for state, host, port in _sockets_of(family) if state == _LISTENING}


def cpu_seconds(pid: int) -> float:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return 0.0


def _sockets_of(family: list[int]) -> list[tuple[str, str, int]]:
    """Return the state, the host and the port of each TCP socket of these processes."""
    held, sockets = set(), []
    for pid in family:
        with suppress(OSError):
            held |= {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in Path(f"/proc/{family[0]}/net/{table}").read_text().splitlines()[1:]:
                _, address, _, state, *_, inode = row.split()[:10]
                if f"socket:[{inode}]" in held:
                    host, _, port = address.partition(":")
                    sockets.append((state, _host_of(host), int(port, 16)))
    return sockets


def _host_of(digits: str) -> str:
    """Decode an address, which the kernel writes as 32-bit numbers.

    Return the loopback for an address that stands for all interfaces.
    """
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(address) if any(words) else {4: "127.0.0.1", 6: "::1"}[address.version]
