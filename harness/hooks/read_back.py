"""Sees a program read a file that it has written, or look for one to resume from.

An ordinary launch keeps a copy of each such file. In a launch that is given old files, the old
side's copy takes the file's place just before it is read. Nothing here imports torch.
"""

from __future__ import annotations

import fcntl
import functools
import os
import re
import shutil
import stat
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Callable, Iterator

from ..protocol import OldFiles
from ..results.authors import is_a_librarys
from ..results.origins import origin_of
from ..results.printing import LineLabels
from ..results.record import Record, copy_name, original_name
from .imports import after_import

_NO_DATA = re.compile(r"^/(proc|sys|dev)/|\.(py|pyc|so|lock)$|/(site|dist)-packages/")
TEMPORARY_NAME = re.compile(r"(?<![^/])tmp\w{8}\b")  # Python's tempfile makes these at random.
_MADE = "\0"  # In the log of paths that were sought, this marks a folder that was then made.
_MOST_SOUGHT = 2000
# These read a file from native code, which Python's audit events do not cover.
_NATIVE_READERS = {
    "safetensors": ("safe_open",),
    "torch.jit": ("load",),
    "torch.export": ("load",),
    "h5py": ("File",),
    "onnxruntime": ("InferenceSession",),
}

pause_listeners: list[Callable[[int], None]] = []  # Each is told the nanoseconds that a copy took.
_thread = threading.local()


@contextmanager
def unwatched() -> Iterator[None]:
    """Ignore the files read in this block, since the harness reads them and not the program."""
    _thread.is_unwatched = True
    try:
        yield
    finally:
        _thread.is_unwatched = False


def place_old_files(record: Record, start: Path) -> None:
    """Leave the folder as the old side has left it, for the program to resume from."""
    for copy in sorted(record.given.glob("0 *")):
        with suppress(OSError):
            _put_in_place(copy, start / original_name(copy.name)[0], record)


def looked_for(record: Record) -> tuple[str, ...]:
    """Return the paths that the program has looked for.

    A folder that it has made after looking for it is one for its output, and is left out.
    """
    lines = dict.fromkeys(record.lines("sought"))
    return tuple(name for name in lines if name[:1] != _MADE and _MADE + name not in lines)


class Watcher:
    def __init__(self, record: Record, start: Path, old_files: OldFiles | None) -> None:
        self._record, self._start, self._old_files = record, start, old_files
        self._began = _start_of(record)
        self._sought: set[str] = set()
        self._versions: set[tuple[int, int, int]] = set()  # This process has seen these already.

    def start(self) -> None:
        sys.addaudithook(self._on_event)
        for module, names in _NATIVE_READERS.items():
            after_import(module, functools.partial(self._watch_native_readers, names))
        if not self._old_files:
            for name in ("exists", "isfile", "isdir"):
                setattr(os.path, name, self._noting_absence(getattr(os.path, name)))
            for name in ("exists", "is_file", "is_dir"):
                setattr(Path, name, self._noting_absence(getattr(Path, name)))

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open":
            if not details[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
                self._guarded(self._on_read, details[0])
        elif event in ("os.listdir", "os.scandir"):
            self._guarded(self._on_listing, details[0])
        elif event == "os.mkdir":
            self._guarded(self._on_new_folder, details[0])

    def _guarded(self, action: Callable[[str], None], path: Any) -> None:
        """Ignore our own use of files, and never let it fail the program."""
        if not isinstance(path, (str, bytes, os.PathLike)) or vars(_thread).get("is_unwatched"):
            return
        with unwatched(), suppress(OSError, ValueError):
            absolute = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
            if not (_NO_DATA.search(absolute) or absolute.startswith(str(self._record.folder))):
                action(absolute)

    def _watch_native_readers(self, names: tuple[str, ...], module: Any) -> None:
        def watched(usual: Any, position: int) -> Any:
            @functools.wraps(usual, updated=())
            def call(*args: Any, **kwargs: Any) -> Any:
                path = (*args, *kwargs.values())[position : position + 1]
                self._guarded(self._on_read, path[0] if path else None)
                return usual(*args, **kwargs)

            return call

        for name in (name for name in names if hasattr(module, name)):
            reader = getattr(module, name)
            if isinstance(reader, type) and "__init__" in vars(reader):  # It is written in Python.
                reader.__init__ = watched(reader.__init__, 1)  # type: ignore[misc]
            else:
                setattr(module, name, watched(reader, 0))

    def _noting_absence(self, usual: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(usual)
        def call(path: Any, *args: Any, **kwargs: Any) -> bool:
            is_there = usual(path, *args, **kwargs)
            if not is_there and origin_of(sys._getframe(1).f_code.co_filename) != "plumbing":
                self._guarded(self._on_absence, path)
            return is_there

        return call

    @property
    def _may_resume_yet(self) -> bool:
        """A program resumes before its first step. Later it only looks before it saves."""
        is_starting = LineLabels.current_step() <= 1 and len(self._sought) < _MOST_SOUGHT
        return is_starting and not self._old_files

    def _on_absence(self, path: str) -> None:
        if self._may_resume_yet:
            self._note_sought(self._name_of(path))

    def _on_listing(self, path: str) -> None:
        if not self._may_resume_yet:
            return
        caller = sys._getframe(3).f_code.co_filename
        if not caller.startswith("<frozen importlib"):
            self._note_sought(self._name_of(path) + os.sep)

    def _on_new_folder(self, path: str) -> None:
        if self._may_resume_yet and (name := self._name_of(path)) in self._sought:
            self._note_sought(_MADE + name)

    def _note_sought(self, line: str) -> None:
        if line not in self._sought:
            self._sought.add(line)
            self._record.add("sought", line)

    def _on_read(self, path: str) -> None:
        try:
            status = os.stat(path)  # noqa: PTH116
        except FileNotFoundError:
            self._on_absence(path)
            return
        is_own = status.st_mtime_ns >= self._began
        if self._old_files == "resumed":
            if not is_own and (self._record.given / copy_name(self._name_of(path), 0)).exists():
                self._record.add("read", self._name_of(path))
            return
        version = status.st_ino, status.st_mtime_ns, status.st_size
        if is_own and stat.S_ISREG(status.st_mode) and version not in self._versions:
            self._versions.add(version)
            if not self._is_the_programs(Path(path)):
                return
            started = perf_counter_ns()
            with self._alone():
                self._on_read_back(Path(path))
            for listener in pause_listeners:
                listener(perf_counter_ns() - started)

    def _is_the_programs(self, path: Path) -> bool:
        """Return whether the file is the program's own.

        Libraries read their own caches and scratch files back too, outside the project.
        """
        if self._start in path.resolve().parents:
            return True
        return "/." not in str(path) and not is_a_librarys(path, sys._getframe())

    def _on_read_back(self, path: Path) -> None:
        """Count each version of a file once, however many processes read it."""
        name, status = self._name_of(str(path)), path.stat()
        seen = self._record.folder / f"seen {status.st_ino} {status.st_mtime_ns} {status.st_size}"
        if seen.exists() or status.st_mtime_ns < self._began:
            return
        seen.touch()
        copy = copy_name(name, 1 + self._record.take_number(copy_name(name, 0)))
        if not self._old_files:
            self._record.kept.mkdir(exist_ok=True)
            shutil.copyfile(path, self._record.kept / copy)
        elif (self._record.given / copy).exists():
            _put_in_place(self._record.given / copy, path, self._record)
            self._add_missing_neighbours(path, name)
        else:
            return
        self._record.add("read", name)

    def _add_missing_neighbours(self, path: Path, name: str) -> None:
        """Put in place the old side's files that are missing next to an index.

        The old side's index may name shards that this side has called something else.
        """
        if not name.endswith(("index.json", ".metadata")):
            return
        for copy in self._record.given.glob("1 *"):
            neighbour = Path(original_name(copy.name)[0])
            if (
                neighbour.parent == Path(name).parent
                and not path.with_name(neighbour.name).exists()
            ):
                _put_in_place(copy, path.with_name(neighbour.name), self._record)
                self._record.add("read", str(neighbour))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        descriptor = self._record.open("read")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _name_of(self, path: str) -> str:
        """Return the name under which every build knows this file."""
        real = os.path.realpath(path)
        is_in_project = real.startswith(str(self._start.parent) + os.sep)
        name = os.path.relpath(real, self._start) if is_in_project else real
        return TEMPORARY_NAME.sub("tmp*", name)


def _start_of(record: Record) -> int:
    """Return when the launch began, by the clock that dates its files."""
    return (record.folder / "settings").stat().st_mtime_ns


def _put_in_place(copy: Path, path: Path, record: Record) -> None:
    """Copy a file to `path`, and date it before the launch so that it is not a new version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(copy, path)
    earlier = _start_of(record) - 10**9
    os.utime(path, ns=(earlier, earlier))
