"""The system calls for namespaces, mounts and capabilities, which Python's library lacks."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path
from typing import Any

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_BIND, MS_MOVE, MS_REC = 1 << 5, 1 << 12, 1 << 13, 1 << 14
MS_UNBINDABLE, MS_PRIVATE = 1 << 17, 1 << 18
CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SYS_ADMIN = 1 << 1, 1 << 3, 1 << 21
PR_SET_KEEPCAPS, PR_SET_NO_NEW_PRIVS = 8, 38
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWUSER, _CLONE_NEWNET = 1 << 17, 1 << 27, 1 << 28, 1 << 30
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: Any) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    words = [
        ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments
    ]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, first: int, second: int = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def mount(source: str, target: str, flags: int = 0, kind: str = "", options: str = "") -> None:
    paths = map(os.fsencode, (source, target))
    call("mount", *paths, kind.encode(), flags, options.encode())


def unshare_mounts() -> None:
    """Give this process mounts of its own, and a user namespace too if it lacks the right to."""
    if capabilities() & CAP_SYS_ADMIN:
        call("unshare", _CLONE_NEWNS)
    else:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    mount("", "/", MS_REC | MS_PRIVATE)


def unshare_network() -> None:
    """Give this process a network that has only a loopback. Call `unshare_mounts` first."""
    call("unshare", _CLONE_NEWNET)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def unshare_ipc() -> None:
    """Give this process its own message queues and System V memory, which go when it ends."""
    call("unshare", _CLONE_NEWIPC)


def is_administrator() -> bool:
    """Return whether this process administers the machine itself, not only a user namespace."""
    knows_every_user = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    return knows_every_user and bool(capabilities() & CAP_SYS_ADMIN)


def capabilities() -> int:
    """Return this process's permitted capabilities, as bits."""
    sets = (ctypes.c_uint32 * 6)()
    call("capget", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), sets)
    return int(sets[1] | sets[4] << 32)


def limit_capabilities(kept: int) -> None:
    kept &= capabilities()
    low, high = kept & 0xFFFFFFFF, kept >> 32
    sets = (ctypes.c_uint32 * 6)(low, low, low, high, high, high)
    call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), sets)


def pass_on_capabilities() -> None:
    """Pass the capabilities on to the programs that this process runs, although it is not root."""
    held = capabilities()
    limit_capabilities(held)
    for number in range(held.bit_length()):
        if held >> number & 1:
            prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)
