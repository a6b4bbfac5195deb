"""torch.compile's cache on disk, and what the compiler has done in this process.

Each case of each worker has a cache of its own, so no build gains by another's compiling.
"""

from __future__ import annotations

import hashlib
import importlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from .. import BUNDLE
from ..protocol import Compiling, Open

_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
# These are read before torch is imported, which sets the first of them itself.
_USERS_OWN = {name: os.environ[name] for name in _VARIABLES if name in os.environ}


class Cache:
    def __init__(self, request: Open) -> None:
        case = repr((request.module, request.file, request.params, sorted(request.options.items())))
        self._folder = _root() / hashlib.sha256(case.encode()).hexdigest()[:16]
        if request.cold:
            shutil.rmtree(self._folder, ignore_errors=True)
        os.environ.update({**dict.fromkeys(_VARIABLES, str(self._folder)), **_USERS_OWN})
        self._was_empty = not any(Path(os.environ[_VARIABLES[0]]).glob("*"))

    def take_in_headers(self) -> None:
        """Move Inductor's precompiled headers into this cache.

        Inductor otherwise keeps them outside the cache, where all programs share them.
        """
        with suppress(ImportError):
            codecache = vars(importlib.import_module("torch._inductor.codecache"))
            if "_HEADER_DIR" in codecache and not _USERS_OWN:
                codecache["_HEADER_DIR"] = str(self._folder / "headers")
                codecache["_HEADER_LOCK_DIR"] = str(self._folder / "headers/locks")

    def compiling(self) -> Compiling | None:
        """Return what the compiler has done, or None if it has not been at work.

        Its counters are private to torch, so they may be absent.
        """
        utils = sys.modules.get("torch._dynamo.utils")
        counters = getattr(utils, "counters", None)
        if not counters or not (counters["stats"]["unique_graphs"] or counters["graph_break"]):
            return None
        frames = getattr(sys.modules["torch._dynamo.convert_frame"], "FRAME_COMPILE_COUNTER", {})
        times = getattr(utils, "compilation_time_metrics", {})
        return Compiling(
            is_cold=self._was_empty,
            seconds=sum(
                sum(durations) for name, durations in times.items() if "compile_inner" in name
            ),
            graph_breaks=sum(counters["graph_break"].values()),
            recompiles=sum(count - 1 for count in frames.values() if count),
            is_autotuned=any(
                count and (name.startswith("benchmarking.") or name.endswith("_autotune"))
                for name, count in counters["inductor"].items()
            ),
        )


def folders() -> list[Path]:
    """Return the folders that hold the caches, which stay from one launch to the next."""
    paths = [_root(), *map(Path, _USERS_OWN.values())]
    for path in paths:
        with suppress(OSError):
            path.mkdir(parents=True, exist_ok=True)
    return [path for path in paths if path.is_dir()]


def forget_torchs_default() -> None:
    """Unset the cache variables that the user did not set.

    Call this before a worker becomes a new process, which would take torch's default for the user's
    own setting.
    """
    for name in set(_VARIABLES) - _USERS_OWN.keys():
        os.environ.pop(name, None)


def _root() -> Path:
    """Return the folder for the caches.

    It lies in the worker's own folder, unless an image's user may not write there.
    """
    return (BUNDLE if os.access(BUNDLE, os.W_OK) else Path(tempfile.gettempdir())) / "compiled"
