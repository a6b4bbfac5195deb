"""A root folder that looks like the real one, and keeps what is written to it apart.

Each file system is covered by an overlay, whose upper folder takes the writes. The kernel lets an
ordinary user cover no folder that has a mount beneath it, so such a folder is covered entry by
entry. What cannot be covered is read-only.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from . import linux

_THE_KERNELS = ("/dev", "/proc", "/sys")
_SHARED_MEMORY = "/dev/shm"
_LOCKED_FLAGS = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC
_MOST_SEARCHED = 5000  # folders


class Mount(NamedTuple):
    kind: str
    is_read_only: bool


class NewRoot:
    """A NewRoot looks like the real root folder, but all that is written goes to `folder`.

    The process must have a mount namespace of its own.
    """

    def __init__(self, folder: Path, known: Sequence[str], shared: Sequence[str]) -> None:
        """Cover the file systems with overlays.

        `known` paths are found even in a folder that cannot be listed. `shared` is the result of
        `shared_folders`.
        """
        self._folder, self._root = folder, str(folder / "root")
        self._mounts = _mounts()
        self._known, self._shared = [*known, *self._mounts], shared
        self._options = "redirect_dir=on" if linux.is_administrator() else "userxattr"
        self._numbers = itertools.count()
        Path(self._root).mkdir()
        self._cover("/")
        linux.mount("", self._root, linux.MS_UNBINDABLE)
        for path in _THE_KERNELS:
            self.let_through(path)
        self._cover_mounts_beneath(_SHARED_MEMORY)

    def let_through(self, path: str) -> None:
        """Let writes under this path reach the real file system."""
        linux.mount(path, self._root + path, linux.MS_BIND | linux.MS_REC)

    def keep(self, path: str, uppers: Path) -> None:
        """Send writes under this path to `uppers`, where the next launch finds them."""
        with suppress(OSError):  # If this fails, the writes are thrown away with the rest.
            Path(self._root + path).mkdir(parents=True, exist_ok=True)
            lower = path if Path(path).is_dir() else str(self._new_folder())
            self._overlay(lower, path, uppers, self._new_folder())
            self._cover_mounts_beneath(path)

    def enter(self) -> None:
        here = Path.cwd()
        os.chdir(self._root)
        linux.mount(".", "/", linux.MS_MOVE)  # Docker forbids pivot_root.
        os.chroot(".")
        os.chdir(here)

    def _cover(self, path: str) -> None:
        beneath = _topmost([mount for mount in self._mounts if _is_beneath(mount, path)])
        try:
            self._overlay(path, path, self._folder / "uppers", self._new_folder())
        except OSError:
            # Before Linux 5.13, an overlay's upper folder may not lie in its lower one either.
            if not beneath and not _is_beneath(str(self._folder), path):
                self._read_only(path)
                return
            beneath = self._cover_outline(path)
        for inner in beneath:
            if inner not in (*_THE_KERNELS, str(self._folder)) and os.access(inner, os.F_OK):
                self._cover(inner)

    def _cover_mounts_beneath(self, path: str) -> None:
        for top in _topmost([mount for mount in self._mounts if _is_beneath(mount, path)]):
            self._cover(top)

    def _cover_outline(self, path: str) -> list[str]:
        """Cover a folder with empty entries in place of its own.

        Return the paths of those entries, which are to be covered in turn.
        """
        outline = self._new_folder()
        names = {
            os.path.relpath(known_path, path).split("/")[0]
            for known_path in self._known
            if _is_beneath(known_path, path)
        }
        # Looking at an automounter's entries would mount them all, so they are not listed.
        with suppress(OSError):
            if path not in self._mounts or self._mounts[path].kind != "autofs":
                names.update(entry.name for entry in Path(path).iterdir())
        entries = []
        for entry in (Path(path, name) for name in sorted(names)):
            with suppress(OSError):  # The entry has gone, or is closed to us.
                if entry.is_symlink():
                    (outline / entry.name).symlink_to(os.readlink(entry))
                    continue
                (Path.mkdir if entry.is_dir() else Path.touch)(outline / entry.name)
                if not entry.is_socket():  # Even a read-only one would lead to its server.
                    entries.append(str(entry))
        self._overlay(str(outline), path, self._folder / "uppers", self._new_folder())
        return entries

    def _overlay(self, lower: str, path: str, uppers: Path, scratch: Path) -> None:
        place = uppers / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        upper, work = place / "files", scratch / "work"
        work.mkdir()
        if not upper.exists():
            upper.mkdir(parents=True)
            (place / "path").symlink_to(path)
            upper.chmod(stat.S_IMODE(Path(lower).stat().st_mode) | stat.S_IRWXU)
            for shared in self._shared:
                if lower == path and _is_beneath(shared, path) and self._is_on(shared, path):
                    (upper / os.path.relpath(shared, path)).mkdir(parents=True, exist_ok=True)
        # The folders are named by descriptor, since a comma or a colon in a path would end the
        # option.
        opened = [os.open(folder, os.O_PATH) for folder in (lower, upper, work)]
        try:
            folders = "lowerdir={},upperdir={},workdir={}".format(
                *(f"/proc/self/fd/{descriptor}" for descriptor in opened)
            )
            options = f"{folders},index=off,{self._options}"
            # Without "volatile", each launch's end would wait for the whole disk to be synced.
            try:
                linux.mount("overlay", self._root + path, 0, "overlay", f"{options},volatile")
            except OSError:  # Linux has that option only from 5.10 on.
                linux.mount("overlay", self._root + path, 0, "overlay", options)
        finally:
            for descriptor in opened:
                os.close(descriptor)
        # The kernel closes this folder to all, and `clean` may have to remove it.
        with suppress(OSError):
            (work / "work").chmod(stat.S_IRWXU)

    def _is_on(self, path: str, top: str) -> bool:
        """Return whether no other mount lies between `top` and `path`."""
        between = (mount for mount in self._mounts if _is_beneath(mount, top))
        return not any(mount == path or _is_beneath(path, mount) for mount in between)

    def _read_only(self, path: str) -> None:
        target = self._root + path
        try:
            flags = os.statvfs(path).f_flag & _LOCKED_FLAGS
            linux.mount(path, target, linux.MS_BIND)
        except OSError:  # The path has gone, or is closed to us.
            return
        linux.mount("", target, linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY | flags)

    def _new_folder(self) -> Path:
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder


def changes(folder: Path) -> Iterator[tuple[str, Path | None]]:
    """Yield each file or link written under a NewRoot and where it lies, or None if deleted."""
    for place in folder.glob("uppers/*"):
        top = os.readlink(place / "path")
        for parent, _, names in os.walk(place / "files"):
            for file in (Path(parent, name) for name in names):
                path = str(top / file.relative_to(place / "files"))
                mode = file.lstat().st_mode
                if stat.S_ISCHR(mode):  # An overlay marks a deletion with a device.
                    yield path, None
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    yield path, file


def shared_folders(first: Sequence[str]) -> list[str]:
    """Return the folders that we may write to, and that are or lie in another user's or group's.

    In a user namespace an overlay cannot copy the others' folders up, so it is given ours of the
    same name. The search goes outwards from `first`, and then from the root.
    """
    if linux.capabilities() & linux.CAP_SYS_ADMIN:
        return []
    mounts, our_ids = _mounts(), (os.geteuid(), os.getegid())
    closed = {
        *_THE_KERNELS,
        "/usr",
        "/etc",
        *(path for path, mount in mounts.items() if mount.kind == "autofs"),
    }
    closed |= {path for path, mount in mounts.items() if mount.is_read_only}
    waiting, writable = deque([*first, "/", *mounts]), []
    seen: set[str] = set()
    while waiting and len(seen) < _MOST_SEARCHED:
        path = waiting.popleft()
        if path in seen or path in closed or any(_is_beneath(path, top) for top in _THE_KERNELS):
            continue
        seen.add(path)
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode) and os.access(path, os.W_OK | os.X_OK):
                writable.append(path)
            if (status.st_uid, status.st_gid) != our_ids:
                entries = itertools.islice(os.scandir(path), _MOST_SEARCHED)
                waiting += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    return writable


def _mounts() -> dict[str, Mount]:
    mounts = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        kind = fields[fields.index(b"-") + 1].decode()
        mounts[os.fsdecode(path)] = Mount(kind, b"ro" in fields[5].split(b","))
    return mounts


def _is_beneath(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def _topmost(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not any(_is_beneath(path, folder) for folder in paths)]
