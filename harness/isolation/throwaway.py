"""The layer that takes a workload's writes. Each launch gets a new one, shared by its processes."""

from __future__ import annotations

import functools
import getpass
import os
import shutil
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Sequence

from .. import BUNDLE, FOLDER
from ..cases import compiling
from ..protocol import Closed, Open, skipped
from ..results.record import Record
from . import container, copies, landlock, linux, overlay
from .downloads import MARK, Downloads
from .protection import (
    GIVEN,
    available_protection,
    cache_folders,
    can_hold_writes,
    known_paths,
    protection,
)

_KERNEL_CACHES = (".cache/torch_extensions", ".nv", ".triton")  # These lie in the home folder.
_STARTED = "started"
_MOST_LISTED = 200
_LEAST_ROOM = 1 << 20  # With fewer bytes free, a disk counts as full.


class Throwaway:
    """A Throwaway is the layer that takes the writes of one slot of a worker.

    The supervisor and its child each have this object.
    """

    def __init__(self, request: Open, slot: int) -> None:
        assert request.snapshot
        self._request, self._slot = request, slot
        self._original = BUNDLE / request.snapshot
        self._copy = self._original.with_name(f"{self._original.name}_{slot}")

    def renew(self) -> Path:
        """Undo the last launch's writes, and return the snapshot that the next one runs in."""
        is_unprotected = protection().kind == "none"
        if self._request.writes == "held back" and GIVEN.writable and is_unprotected:
            raise skipped("this machine cannot keep its writes from the paths of --writable")
        self.discard()
        self._launch.mkdir(parents=True)
        (self._launch / _STARTED).touch()
        if self.record:
            self.record.folder.mkdir()
            self.record.folder.chmod(0o1777)  # In a container, the program may run as another user.
            if self._request.alteration.old_files and old_files_folder().exists():
                shutil.copytree(old_files_folder(), self.record.given, copy_function=os.link)
        if self._has_copy:
            copies.make_alike(self._original, self._copy)
        return self._snapshot

    @functools.cached_property
    def record(self) -> Record | None:
        """Return the launch's record, or None unless its results are compared."""
        is_compared = self._request.is_followed or self._request.checking
        return Record(self._record_folder) if is_compared else None

    @property
    def keeps_all_writes(self) -> bool:
        return self._kind != "none" and not self._writable

    def new_errors(self) -> bytes:
        """Return what the launch has written to a stderr of its own since the last call."""
        return self.record.new_errors() if self._was_launched and self.record else b""

    def read_back(self) -> list[str]:
        """Return the saved files that the launch has read so far."""
        return list(self.record.lines("read")) if self._was_launched and self.record else []

    def mount(self, open_sockets: Sequence[str]) -> None:
        """Put this process under the layer. It must have a mount namespace of its own."""
        if self._kind == "overlay":
            real_paths = self._real_paths()
            root = overlay.NewRoot(self._launch, known_paths(), protection().shared)
            # The downloads of this launch must lie in its own layer, to be taken out at its end.
            kept = _build_caches() + ([] if self._keeps_downloads else cache_folders())
            for path in sorted(set(kept)):
                root.keep(path, self._launch.with_name(f"{self._slot}-kept"))
            for path in real_paths:
                root.let_through(path)
            for path in open_sockets:  # An overlay would cut them off from their servers.
                with suppress(OSError):
                    root.let_through(path)
            root.enter()
        if self._keeps_downloads:
            self._downloads.expect()
        elif self._request.network == "once":
            self._downloads.provide()

    def deny_other_writes(self) -> None:
        """Have Landlock refuse the writes that an overlay would take, where there are none."""
        if self._kind == "landlock":
            os.environ["TMPDIR"] = tempfile.tempdir = str(self._launch)
            os.environ.setdefault("TORCH_EXTENSIONS_DIR", f"{compiling.folders()[0]}/extensions")
            allowed = [*self._real_paths(), str(self._launch), "/dev", "/proc"]
            landlock.allow_writes_only_under(allowed)

    def is_full(self) -> bool:
        """Return whether a disk that takes the launch's writes has run out of room."""
        folders = [self._launch, self._snapshot] if self._was_launched else []
        return any(map(_is_full, folders))

    def listed(self) -> Closed:
        """Return what the last launch wrote and deleted."""
        changed = {
            self._users_name_for(path): file
            for path, file in self._changes()
            if not {copies.BYTECODE, MARK}.intersection(Path(path).parts)
        }
        written = sorted(path for path, file in changed.items() if file)
        deleted = sorted(changed.keys() - set(written))
        return Closed(tuple(written[:_MOST_LISTED]), tuple(deleted[:_MOST_LISTED]))

    def written(self) -> dict[str, str]:
        """Return where the running launch finds the files that it wrote, by their names.

        Bytecode is no result of the program, and nor are a library's downloads.
        """
        caches = set(map(Path, cache_folders()))
        paths = [path for path, file in self._changes() if file]
        paths_by_name = {
            self._users_name_for(path): path
            for path in paths
            if caches.isdisjoint(Path(path).parents)
        }
        ours = {copies.BYTECODE, MARK}
        return {
            name: paths_by_name[name]
            for name in sorted(paths_by_name)
            if ours.isdisjoint(Path(name).parts)
        }

    def stored_at(self, name: str) -> Path | None:
        """Return where a process outside the launch finds a file that `written` lists."""
        return next(
            (file for path, file in self._changes() if self._users_name_for(path) == name), None
        )

    def discard(self) -> None:
        if not self._was_launched:
            return
        self._keep_bytecode()
        if self._keeps_downloads:
            changes = self._changes(with_links=True)
            written = [(Path(path), file) for path, file in changes if file]
            self._downloads.keep(written, self._original)
        container.hand_over_new_files(since=(self._launch / _STARTED).stat().st_mtime)
        copies.remove(self._launch)
        copies.remove(self._record_folder)

    @property
    def _writable(self) -> Sequence[str]:
        writes = self._request.writes
        is_held = writes == "held back" or (writes != "real" and can_hold_writes())
        return () if is_held else GIVEN.writable

    @property
    def _kind(self) -> str:
        return "none" if "/" in self._writable else protection().kind

    @property
    def _launch(self) -> Path:
        return Path(protection().layers, str(self._slot))

    @property
    def _record_folder(self) -> Path:
        return self._launch.with_name(f"{self._slot}-record")

    @property
    def _was_launched(self) -> bool:
        return bool(available_protection()) and (self._launch / _STARTED).exists()

    @property
    def _has_copy(self) -> bool:
        """Return whether the launch runs in a working copy of the snapshot.

        It does if there is no overlay. Scripts need one too, because they rename folders, which an
        overlay lets only the administrator do.
        """
        is_script = self._request.module in ("loop", "command")
        return self._kind != "overlay" or (is_script and not linux.is_administrator())

    @property
    def _snapshot(self) -> Path:
        return self._copy if self._has_copy else self._original

    @property
    def _downloads(self) -> Downloads:
        return Downloads(self._request, self._snapshot)

    @property
    def _keeps_downloads(self) -> bool:
        return self._request.network == "once" and self._request.has_network

    def _real_paths(self) -> list[str]:
        """Return the paths under which writes are real: the user's choice, and our own folders."""
        ours = [*compiling.folders(), *([self._copy] if self._has_copy else [])]
        ours += [self.record.folder] if self.record else []
        return [os.path.realpath(path) for path in (*map(Path, self._writable), *ours)]

    def _changes(self, *, with_links: bool = False) -> Iterator[tuple[str, Path | None]]:
        if not self._was_launched:
            return
        changes = list(overlay.changes(self._launch))
        if self._has_copy:
            changes += copies.changes(self._original, self._copy)
        for path, file in changes:
            if with_links or not (file and file.is_symlink()):
                yield path, file

    def _keep_bytecode(self) -> None:
        """Keep the project's bytecode, which the user's own runs would not compile again."""
        for path, file in overlay.changes(self._launch):
            place = Path(path)
            if file and place.parent.name == copies.BYTECODE and self._original in place.parents:
                with suppress(OSError):
                    place.parent.mkdir(exist_ok=True)
                    shutil.copy(file, place)

    def _users_name_for(self, path: str) -> str:
        """Return the name by which the user knows this path.

        A file of the project is named from the folder that the workload starts in.
        """
        if self._request.network == "once":
            path = self._downloads.original_path(path)
        for snapshot in (self._original, self._copy):
            if snapshot in Path(path).parents:
                return os.path.relpath(path, snapshot / self._request.folder)
        return container.on_the_host(path)


def old_files_folder() -> Path:
    """Return where this worker keeps the files that the host has brought from the old side."""
    return Path(protection().layers, "old-files")


def _build_caches() -> list[str]:
    """Return the folders of compiled kernels and bytecode, which a build keeps during a run."""
    paths = [Path(os.environ.get("HOME", "/"), name) for name in _KERNEL_CACHES]
    paths += [Path(sysconfig.get_path("stdlib")), FOLDER]
    paths += [Path(path) for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    with suppress(KeyError, OSError):  # The user may have no name.
        paths.append(Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}"))
    return [os.path.realpath(path) for path in paths]


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail  # Root may use the reserve.
    lacks_room = disk.f_blocks > 0 and blocks * disk.f_frsize < _LEAST_ROOM
    return lacks_room or (disk.f_files > 0 and disk.f_ffree == 0)
