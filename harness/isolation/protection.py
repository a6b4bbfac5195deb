"""How this worker can keep a workload from the user's files. It finds out once, by trying."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Sequence

from .. import BUNDLE
from ..access import ACCESS, LAYERS, Access
from ..process.forked import in_a_fork
from ..protocol import machine_fault
from . import copies, landlock, linux, overlay

GIVEN = Access(**json.loads(os.environ.get(ACCESS, "{}")))
# The answer is kept in a file, since each round has a new process.
_FOUND = BUNDLE / "protection.json"


@dataclass(frozen=True)
class Protection:
    kind: Literal["overlay", "landlock", "none"]
    layers: str  # This folder holds the layers.
    shared: Sequence[str] = ()  # This is the result of overlay.shared_folders.


def available_protection() -> Protection | None:
    return Protection(**json.loads(_FOUND.read_bytes())) if _FOUND.exists() else None


def protection() -> Protection:
    if not (best := available_protection()):
        best = _best()
        _FOUND.write_text(json.dumps(asdict(best)))
    return best


def remove_layers() -> None:
    """Remove the layers when the worker ends, since they may lie outside its folder."""
    if best := available_protection():
        copies.remove(Path(best.layers))


def can_hold_writes() -> bool:
    """Return whether a launch can go on as usual while its writes under --writable are dropped.

    Landlock can only refuse them, which would fail a program that is merely being checked.
    """
    return not GIVEN.writable or protection().kind == "overlay"


def known_paths() -> list[str]:
    """Return the places that a launch must find, wherever they lie."""
    ours = str(BUNDLE), sys.prefix, sys.base_prefix, GIVEN.downloads
    users = os.environ.get("HOME", "/"), tempfile.gettempdir(), *GIVEN.mounts, *GIVEN.caches
    return [os.path.realpath(path) for path in (*ours, *users) if path]


def cache_folders() -> list[str]:
    """Return the folders in which Hugging Face and torch keep their downloads."""
    usual = [Path(os.environ.get("HOME", "/"), ".cache", name) for name in ("huggingface", "torch")]
    return [os.path.realpath(path) for path in (*map(str, usual), *GIVEN.caches)]


def _best() -> Protection:
    beside = BUNDLE / LAYERS
    beside.mkdir(exist_ok=True)
    # The name is short, since Landlock's workloads get their TMPDIR in this folder, and a socket's
    # path has at most 107 bytes.
    temporary = Path(tempfile.mkdtemp(prefix="torchmatrix-")).resolve()
    if sys.platform == "linux":
        # The cache may be on NFS, which cannot hold an overlay's upper folder.
        for folder in (beside, temporary):
            if _has_overlay(folder):
                if folder == beside:
                    temporary.rmdir()
                first = [*(os.path.realpath(path) for path in GIVEN.mounts), *known_paths()]
                return Protection("overlay", str(folder), overlay.shared_folders(first))
        with suppress(OSError):
            in_a_fork(lambda: landlock.allow_writes_only_under([]))
            return Protection("landlock", str(temporary))
    shutil.rmtree(temporary)
    if GIVEN.is_container or "/" in GIVEN.writable:  # A container's mounts are read-only.
        return Protection("none", str(beside))
    raise machine_fault(
        "this machine has neither user namespaces nor Landlock, so nothing would keep the workload "
        "from changing your files",
        "use --engine docker, or accept that with --writable /",
    )


def _has_overlay(layers: Path) -> bool:
    trial = layers / "trial"
    trial.mkdir()

    def attempt() -> None:
        linux.unshare_mounts()
        overlay.NewRoot(trial, known_paths(), ()).enter()

    try:
        in_a_fork(attempt)
    except OSError:
        return False
    finally:
        copies.remove(trial)
    return True
