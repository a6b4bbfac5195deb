"""Denies writes with the kernel's Landlock, which needs no privilege."""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import Iterable

from . import linux

# These system calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))


def allow_writes_only_under(paths: Iterable[str]) -> None:
    """Deny writes outside these paths, for this process and all that it starts.

    Raise OSError if the kernel has no Landlock.
    """
    version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    of_folders = of_files | _MAKE_AND_REMOVE | (_REFER if version >= 2 else 0)
    rules = linux.call("syscall", _CREATE_RULESET, struct.pack("=Q", of_folders), 8, 0)
    for path in paths:
        place = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", of_folders if Path(path).is_dir() else of_files, place)
        linux.call("syscall", _ADD_RULE, rules, _PATH_BENEATH, rule, 0)
        os.close(place)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)
