"""The layer that takes a workload's writes. Each launch gets a new one, shared by its processes."""

from __future__ import annotations

import getpass
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from . import compiling, container, copies, landlock, linux, overlay
from .protection import BUNDLE, GIVEN, found, known_paths, protection
from .protocol import Closed, Open, skipped

# Downloads and compiled kernels. A build keeps them for its later launches, and the user does not.
_HOME_CACHES = (".cache/huggingface", ".cache/torch", ".cache/torch_extensions", ".nv", ".triton")
_STARTED = "started"
_MOST_LISTED = 200
_HIDDEN = re.compile(rf"(^|/)(\.\w|tmp\w{{8}}\b|{copies.BYTECODE}/)")


class Throwaway:
    """Of one slot of a worker. The supervisor and its child each have an object for it."""

    def __init__(self, request: Open, slot: int) -> None:
        assert request.snapshot
        self._request, self._slot = request, slot
        self._writable = () if request.keeps_nothing else GIVEN.writable
        self._original = BUNDLE / request.snapshot
        self._copy = self._original.with_name(f"{self._original.name}_{slot}")

    def renew(self) -> Path:
        """Undoes the last launch's writes. Gives the snapshot that the next one is to run in."""
        protection()
        self.discard()
        self._launch.mkdir(parents=True)
        (self._launch / _STARTED).touch()
        if self._has_copy:
            copies.make_alike(self._original, self._copy)
        return self._copy if self._has_copy else self._original

    def enter(self) -> None:
        """This process cannot leave it again, and must not have a second thread yet."""
        best, kind = protection(), self._kind
        if kind == "none" and GIVEN.writable and not self._writable:
            raise skipped("this machine cannot keep its writes from the paths of --writable")
        ours = [*compiling.folders(), *([self._copy] if self._has_copy else [])]
        paths = [os.path.realpath(path) for path in (*map(Path, self._writable), *ours)]
        if kind == "overlay":
            held = linux.capabilities()
            root = overlay.NewRoot(self._launch, known_paths(), best.shared)
            for path in _caches():
                root.keep(path, self._launch.with_name(f"{self._slot}-kept"))
            for path in paths:
                root.let_through(path)
            root.enter()
            linux.limit_capabilities(held)  # a user namespace has given it all
        elif kind == "landlock":
            os.environ["TMPDIR"] = tempfile.tempdir = str(self._launch)
            os.environ.setdefault("TORCH_EXTENSIONS_DIR", f"{compiling.folders()[0]}/extensions")
            landlock.allow_writes_only_under([*paths, str(self._launch), "/dev", "/proc"])
        container.give_up_rights()

    def listed(self) -> Closed:
        """What the last launch wrote."""
        changed = {
            self._as_they_know_it(path): file
            for path, file in self._changes()
            if copies.BYTECODE not in Path(path).parts
        }
        written = sorted(path for path, file in changed.items() if file)
        deleted = sorted(changed.keys() - set(written))
        return Closed(tuple(written[:_MOST_LISTED]), tuple(deleted[:_MOST_LISTED]))

    def written(self) -> dict[str, str]:
        """Where the running launch finds the files that it wrote, but hidden or temporary ones."""
        names = {self._as_they_know_it(path): path for path, file in self._changes() if file}
        return {name: names[name] for name in sorted(names) if not _HIDDEN.search(name)}

    def discard(self) -> None:
        if self._was_launched:
            self._keep_bytecode()
            container.hand_over_new_files(since=(self._launch / _STARTED).stat().st_mtime)
            copies.remove(self._launch)

    @property
    def _kind(self) -> str:
        return "none" if "/" in self._writable else protection().kind

    @property
    def _launch(self) -> Path:
        return Path(protection().layers, str(self._slot))

    @property
    def _was_launched(self) -> bool:
        return bool(found()) and (self._launch / _STARTED).exists()

    @property
    def _has_copy(self) -> bool:
        """Scripts rename folders, which an overlay lets only the administrator do."""
        is_script = self._request.module in ("loop", "command")
        return self._kind != "overlay" or (is_script and not linux.is_administrator())

    def _changes(self) -> Iterator[tuple[str, Path | None]]:
        if self._was_launched:
            yield from overlay.changes(self._launch)
            if self._has_copy:
                yield from copies.changes(self._original, self._copy)

    def _keep_bytecode(self) -> None:
        """That of the project's modules, which the user's own runs would not compile again."""
        for path, file in overlay.changes(self._launch):
            place = Path(path)
            if file and place.parent.name == copies.BYTECODE and self._original in place.parents:
                with suppress(OSError):
                    place.parent.mkdir(exist_ok=True)
                    shutil.copy(file, place)

    def _as_they_know_it(self, path: str) -> str:
        """A file of the project is named from the folder that the workload starts in."""
        for snapshot in (self._original, self._copy):
            if snapshot in Path(path).parents:
                return os.path.relpath(path, snapshot / self._request.folder)
        return container.on_the_host(path)


def _caches() -> list[str]:
    """With the build's own packages, for their bytecode."""
    paths = [Path(os.environ.get("HOME", "/"), name) for name in _HOME_CACHES]
    paths += map(Path, filter(None, [os.environ.get("HF_HUB_CACHE")]))
    paths += [Path(sysconfig.get_path("stdlib"))]
    paths += [Path(path) for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    with suppress(KeyError, OSError):  # a user without a name
        paths.append(Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}"))
    return sorted({os.path.realpath(path) for path in paths})
