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

from . import copies, landlock, overlay
from .forked import in_a_fork
from .protocol import ACCESS, LAYERS, Access, misuse

BUNDLE = Path(__file__).resolve().parents[1]
GIVEN = Access(**json.loads(os.environ.get(ACCESS, "{}")))
_FOUND = BUNDLE / "protection.json"  # a file, since each round has a new process


@dataclass(frozen=True)
class Protection:
    kind: Literal["overlay", "landlock", "none"]
    layers: str  # the folder that holds them
    shared: Sequence[str] = ()  # see overlay.shared_folders


def found() -> Protection | None:
    return Protection(**json.loads(_FOUND.read_bytes())) if _FOUND.exists() else None


def protection() -> Protection:
    if not (best := found()):
        best = _best()
        _FOUND.write_text(json.dumps(asdict(best)))
    return best


def remove_layers() -> None:
    """When the worker ends, since they may lie outside its folder."""
    if best := found():
        copies.remove(Path(best.layers))


def known_paths() -> list[str]:
    paths = (str(BUNDLE), sys.prefix, sys.base_prefix, os.environ.get("HOME", "/"), *GIVEN.mounts)
    return [os.path.realpath(path) for path in (*paths, tempfile.gettempdir())]


def _best() -> Protection:
    beside = BUNDLE / LAYERS
    beside.mkdir(exist_ok=True)
    # Short, since Landlock's workloads get their TMPDIR in it, and a socket's path has 107 bytes.
    temporary = Path(tempfile.mkdtemp(prefix="torchmatrix-")).resolve()
    if sys.platform == "linux":
        for folder in (beside, temporary):  # the cache may be on NFS, which holds no upper folder
            if _has_overlay(folder):
                if folder == beside:
                    temporary.rmdir()
                first = [*(os.path.realpath(path) for path in GIVEN.mounts), *known_paths()]
                return Protection("overlay", str(folder), overlay.shared_folders(first))
        with suppress(OSError):
            in_a_fork(lambda: landlock.allow_writes_only_under([]))
            return Protection("landlock", str(temporary))
    shutil.rmtree(temporary)
    if GIVEN.is_container or "/" in GIVEN.writable:  # a container's mounts are read-only
        return Protection("none", str(beside))
    raise misuse(
        "this machine has neither user namespaces nor Landlock, so nothing would keep the workload "
        "from changing your files; use --engine docker, or accept that with --writable /"
    )


def _has_overlay(layers: Path) -> bool:
    trial = layers / "trial"
    trial.mkdir()
    try:
        in_a_fork(lambda: overlay.NewRoot(trial, known_paths(), ()).enter())
    except OSError:
        return False
    finally:
        copies.remove(trial)
    return True
