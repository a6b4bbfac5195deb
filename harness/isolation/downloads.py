"""Hands what the one launch with a network has downloaded on to the launches that have none.

A download is a file in a library's cache, or a new file that was finished before the first step
was. Later files are the program's products. A launch that found those, such as a checkpoint, might
resume where the other had ended.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator

from ..protocol import Open
from .protection import GIVEN, cache_folders

MARK = ".torchmatrix-first-step"  # The time of this file is the end of the first step.
# The mark's path is in a variable, so that ranks inherit it.
_MARK_VARIABLE = "TORCHMATRIX_FIRST_STEP_MARK"
_CLOCK_TICK = 0.011  # The times of files can lag by this many seconds.


def mark_first_step() -> None:
    """Mark the end of the first step. Call this after any step.

    It acts only once, and only in the launch whose downloads are kept.
    """
    if path := os.environ.pop(_MARK_VARIABLE, None):
        with suppress(FileExistsError):  # Another rank was sooner.
            Path(path).touch(exist_ok=False)
        time.sleep(_CLOCK_TICK)


class Downloads:
    """This class keeps and provides the downloads of one workload in one build."""

    def __init__(self, request: Open, snapshot: Path) -> None:
        """Locate the downloads. `snapshot` is the copy of the project that the launch runs in."""
        workload = repr((request.snapshot, request.module, request.file, request.params))
        store = Path(GIVEN.downloads, hashlib.sha256(workload.encode()).hexdigest()[:16])
        self._snapshot = snapshot
        # The snapshot's path differs from one worker to the next, so its files are kept apart.
        self._trees = {store / "project": snapshot, store / "root": Path("/")}

    def expect(self) -> None:
        """Prepare this process to say when its first step has ended."""
        os.environ[_MARK_VARIABLE] = str(self._snapshot / MARK)

    def keep(self, written: Iterable[tuple[Path, Path]], original: Path) -> None:
        """Take the downloads out of a launch that has ended.

        `written` has each file as the launch knew it and where it really lies. `original` is the
        snapshot as it was before.
        """
        files, caches = dict(written), set(map(Path, cache_folders()))
        mark = files.pop(self._snapshot / MARK, None)
        first_step = mark.stat().st_ctime_ns if mark else 0
        for path, file in files.items():
            earlier = path
            if self._snapshot in path.parents:
                earlier = original / path.relative_to(self._snapshot)
            is_from_start_up = file.lstat().st_ctime_ns <= first_step
            if caches.intersection(path.parents) or (is_from_start_up and not earlier.exists()):
                _move(file, self._place_of(path))

    def provide(self) -> None:
        """Link to the downloads from where they were, inside a launch's layer.

        They are not copied, since they may be large.
        """
        for stored, path in self._stored_files():
            with suppress(OSError):  # The program then says what it lacks.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(os.readlink(stored) if stored.is_symlink() else stored)

    def original_path(self, path: str) -> str:
        """Return the name under which a launch has written to a provided file."""
        for tree, top in self._trees.items():
            if tree in Path(path).parents:
                return str(top / Path(path).relative_to(tree))
        return path

    def _place_of(self, path: Path) -> Path:
        tree, top = next((tree, top) for tree, top in self._trees.items() if top in path.parents)
        return tree / path.relative_to(top)

    def _stored_files(self) -> Iterator[tuple[Path, Path]]:
        for tree, top in self._trees.items():
            for stored in tree.rglob("*"):
                if stored.is_symlink() or stored.is_file():
                    yield stored, top / stored.relative_to(tree)


def _move(file: Path, place: Path) -> None:
    """Move a file into the store, and give the folders above it to the store's owner.

    The host must be able to remove what a container's root has put into the store.
    """
    store = Path(GIVEN.downloads)
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    shutil.move(str(file), place)
    owner = store.stat()
    for folder in place.parents:
        if store in folder.parents and folder.stat().st_uid != owner.st_uid:
            os.chown(folder, owner.st_uid, owner.st_gid)
