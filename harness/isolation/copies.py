"""A working copy of a snapshot, which is put back as it was before each launch."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Iterator

BYTECODE = "__pycache__"  # Bytecode stays, as it would between the user's own runs.


def make_alike(original: Path, copy: Path) -> None:
    """Make the copy match the original, copying only what has changed."""
    copy.mkdir(exist_ok=True)
    for path in copy.iterdir():
        if path.name != BYTECODE and not _is_alike(original / path.name, path):
            remove(path)
    for path in original.iterdir():
        target = copy / path.name
        if _is_folder(path):
            make_alike(path, target)
        elif not os.path.lexists(target):
            shutil.copy2(path, target, follow_symlinks=False)


def changes(original: Path, copy: Path) -> Iterator[tuple[str, Path | None]]:
    """Yield each file or link written in the copy and where it lies, or None if deleted."""
    for file in _files(copy):
        if not _is_alike(original / file.relative_to(copy), file):
            yield str(file), file
    for file in _files(original):
        if not os.path.lexists(place := copy / file.relative_to(original)):
            yield str(place), None


def remove(path: Path) -> None:
    """Remove a path, even folders that a workload or an overlay has closed to their owner."""
    with suppress(OSError):
        if _is_folder(path):
            path.chmod(stat.S_IRWXU)
            for entry in path.iterdir():
                remove(entry)
            path.rmdir()
        else:
            path.unlink()


def _files(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _is_alike(original: Path, copy: Path) -> bool:
    try:
        before, now = original.lstat(), copy.lstat()
    except OSError:
        return False
    if stat.S_IFMT(before.st_mode) != stat.S_IFMT(now.st_mode):
        return False
    if stat.S_ISLNK(now.st_mode):
        return os.readlink(original) == os.readlink(copy)
    is_same_file = (before.st_size, before.st_mtime_ns) == (now.st_size, now.st_mtime_ns)
    return is_same_file or stat.S_ISDIR(now.st_mode)
