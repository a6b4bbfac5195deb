"""Whose code something is: the user's, a library's, or Python's and ours."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path
from typing import Literal

from .. import FOLDER

_PLUMBING = ("<", sysconfig.get_path("stdlib"), str(FOLDER))


@functools.lru_cache(maxsize=None)
def origin_of(file: str) -> Literal["user", "library", "plumbing"]:
    if "/site-packages/" in file or "/dist-packages/" in file:
        return "library"
    return "plumbing" if file.startswith(_PLUMBING) else "user"


def is_harness_code(file: str) -> bool:
    """The built-in workloads do not count, since they stand where the user's code would."""
    return FOLDER in Path(file).parents and Path(file).parent != FOLDER / "workloads"


def is_library_class(kind: type) -> bool:
    return origin_of(getattr(sys.modules.get(kind.__module__), "__file__", "<") or "<") == "library"


def users_code() -> str:
    """The flags and the source of all that the program has imported of the user's own."""
    files = {getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]}
    own = [Path(file) for file in files if isinstance(file, str) and origin_of(file) == "user"]
    sources = [path.read_text(errors="replace") for path in own if path.is_file()]
    return "\n".join([*(repr(word) for flag in sys.argv for word in flag.split("=")), *sources])
