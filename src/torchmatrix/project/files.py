"""The files of a folder that are the user's own, and how many of them can go to the workers."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.model.names import digest
from torchmatrix.project.lines import shown
from torchmatrix.system.paths import cache, file_digest

_DIGESTED_BYTES = 16 << 20
_NO_PART = (".git", ".hg", "__pycache__", "node_modules")
# A folder that holds one of these is an environment, a tool's cache, or a result of ours.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".torchmatrix-export", "rounds/0001.json")


@dataclass(frozen=True, order=True)
class Size:
    bytes: int = 0
    files: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.bytes + other.bytes, self.files + other.files)

    def fits(self, room: "Size") -> bool:
        return self.bytes <= room.bytes and self.files <= room.files


# The room is limited because every build gets its own copy.
ROOM = Size(bytes=500_000_000, files=20_000)


def is_generated(path: Path) -> bool:
    return any(os.access(path / mark, os.F_OK) for mark in _MARKS)


def entries_of(folder: Path) -> list[Path]:
    """List the entries of a folder that are the user's own.

    Links that lead nowhere or in a circle are left out, as are sockets and their like.
    """

    def is_part(path: Path) -> bool:
        if path.name in _NO_PART or not os.access(path, os.R_OK):
            return False
        if not path.is_dir():
            return path.is_file()
        real = path.resolve()
        is_circle = any(above.resolve().is_relative_to(real) for above in path.parents)
        return not (is_circle or is_generated(path) or real == cache())

    return sorted(filter(is_part, folder.iterdir())) if os.access(folder, os.X_OK) else []


def files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in entries_of(path):
        yield from files_in(entry)


def size_of(path: Path, room: Size) -> Size:
    """Return the size of a file or a folder, but stop counting once it exceeds `room`."""
    total = Size()
    for file in files_in(path):
        total += Size(file.stat().st_size, 1)
        if not total.fits(room):
            break
    return total


@dataclass
class Selection:
    taken: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    size: Size = Size()

    def add_from(self, folder: Path, apart: Collection[Path]) -> None:
        """Take as many of a folder's entries as there is room for, the smallest first.

        A folder of data goes whole or not at all, since half of it would mislead. The paths in
        `apart` are skipped, because they reach the workers in another way.
        """
        entries = [path for path in entries_of(folder) if path not in apart]
        for size, path in sorted((size_of(path, ROOM), path) for path in entries):
            holds_apart = any(skipped.is_relative_to(path) for skipped in apart)
            if not holds_apart and (self.size + size).fits(ROOM):
                self.taken.append(path)
                self.size += size
            elif path.is_dir() and (holds_apart or any(path.glob("*.py"))):
                self.add_from(path, apart)
            else:
                self.left_out.append(path)


def copy_tree(source: Path, target: Path, links_within: Path | None = None) -> None:
    """Copy a file, or a folder with its empty folders.

    A link to a folder under `links_within` stays a link, since a script may replace it. Any other
    link is followed.
    """
    try:
        if target.is_symlink():  # The target is a link to a mount, and must not be written through.
            return
        if links_within and not target.exists() and (inner := _linked_folder(source, links_within)):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(inner)
            copy_tree(source.resolve(), Path(os.path.normpath(target.parent / inner)), links_within)
        elif source.is_dir():
            target.mkdir(parents=True, exist_ok=True)
            for entry in entries_of(source):
                copy_tree(entry, target / entry.name, links_within)
        elif not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    except OSError as error:
        raise InputError(f"cannot copy the workload's file {shown(source)}: {error}") from None


def _linked_folder(path: Path, root: Path) -> str | None:
    """Return the way from a link to its folder, if both really lie under `root`."""
    if not (path.is_symlink() and path.is_dir() and path.resolve().is_relative_to(root.resolve())):
        return None
    real_root, real_parent = root.resolve(), path.parent.resolve()
    is_direct = real_parent == path.parent or (
        path.is_relative_to(root) and real_parent == real_root / path.parent.relative_to(root)
    )
    return os.path.relpath(path.resolve(), real_parent) if is_direct else None


def files_digest(paths: Sequence[Path], folder: Path) -> str:
    """Return a digest that changes when the files do. A large file counts only by its size."""
    files = sorted({file for path in paths for file in files_in(path)})
    sizes = [file.stat().st_size for file in files]
    contents = {
        os.path.relpath(file, folder): size > _DIGESTED_BYTES or file_digest(file)
        for file, size in zip(files, sizes, strict=True)
    }
    return digest(contents, sizes)
