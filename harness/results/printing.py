"""Keeps what a program prints, with the user's own lines apart from those of libraries.

The text lies in the launch's record and not in memory, or a chatty script would seem to leak.
"""

from __future__ import annotations

import atexit
import ctypes
import io
import os
import re
import sys
import threading
from typing import Any, Callable, Iterator

from ..hooks.threads import is_main
from ..protocol import OTHER_WRITER, Printed
from .origins import origin_of
from .packing import Packer
from .record import Log, Record

# This is how a model, an optimizer or a config is printed. Each release words its own.
_OBJECT = re.compile(r"[A-Z]\w+ ?[({]\n|PyTorch (built with|version):.*\n.")
# Native libraries put their name in brackets before a message, as in "[Gloo] Rank 0 is connected".
_NATIVE_MESSAGE = re.compile(r"\[[A-Z]\w*[] ]|MKL_VERBOSE|(onednn|dnnl)_verbose")
# These libraries and functions only pass on what they are given.
_PRINTERS = ("absl", "click", "colorama", "loguru", "rich", "structlog", "termcolor", "typer")
_PRINTING = {"print", "write", "echo", "emit", "log", "info", "warning", "error", "success"}
_REPORTERS = {"warnings": "warning", "_py_warnings": "warning", "traceback": "library"}
_LOGS: dict[int, Log] = {1: "stdout", 2: "stderr"}


class LineLabels:
    """This says how the lines of this process are labelled."""

    name = OTHER_WRITER  # The launch's own process and its ranks replace this.
    current_step: Callable[[], int] = staticmethod(lambda: 0)


_streams: list[_Stream] = []


def redirect_descriptors(record: Record) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    for number, log in _LOGS.items():
        descriptor = record.open(log)
        os.dup2(descriptor, number)
        os.close(descriptor)


def listen(record: Record) -> None:
    """Take over each of Python's two streams, unless it is a pipe within the program."""
    for number, log in _LOGS.items():
        if record.is_target_of(number, log):
            _streams.append(_Stream(number, record))
            setattr(sys, log, _streams[-1])
    atexit.register(flush)


def flush() -> None:
    for stream in _streams:
        stream.end_lines()
    ctypes.CDLL(None).fflush(None)


class _Stream(io.TextIOWrapper):
    def __init__(self, number: int, record: Record) -> None:
        raw = io.BufferedWriter(io.FileIO(number, "w", closefd=False))
        super().__init__(raw, "utf-8", "backslashreplace", line_buffering=number == 2)
        self._number, self._log, self._target = number, record.open("lines"), os.fstat(number)
        self._unfinished: dict[tuple[str, str], list[str]] = {}  # These are by origin and writer.
        os.register_at_fork(after_in_child=self._unfinished.clear)

    def write(self, text: str) -> int:
        if not (isinstance(text, str) and os.path.samestat(os.fstat(self._number), self._target)):
            return super().write(text)  # The program has redirected it.
        origin = "library" if _OBJECT.search(text) else _origin(sys._getframe(1))
        is_named = is_main() and LineLabels.name != OTHER_WRITER
        writer = (
            LineLabels.name if is_named else f"{OTHER_WRITER}{os.getpid()}.{threading.get_ident()}"
        )
        self._take(origin, writer, text)
        # stderr is still written, since it is read to explain a failure.
        return super().write(text) if self._number == 2 else len(text)

    def end_lines(self) -> None:
        for origin, writer in list(self._unfinished):
            self._take(origin, writer, "\n")
        if not self.closed:
            self.flush()

    def _take(self, origin: str, writer: str, text: str) -> None:
        parts = self._unfinished.setdefault((origin, writer), [])
        parts.append(text)
        if "\n" not in text and "\r" not in text:
            return
        *lines, rest = "".join(parts).split("\n")
        parts[:] = [rest[max(rest.rfind("\r"), 0) :]]
        label = f"{origin}\t{LineLabels.current_step()}\t{writer}\t{self._number}\t"
        entries = "".join(f"{label}{line}\n" for line in lines if line.strip())
        os.write(self._log, entries.encode(errors="backslashreplace"))


def _origin(frame: Any) -> str:
    """Return who has printed the text: "user", "library" or "warning"."""
    while frame:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        origin = origin_of(code.co_filename)
        if module in _REPORTERS:
            return _REPORTERS[module]
        is_printer = module.partition(".")[0] in _PRINTERS or code.co_name in _PRINTING
        if origin == "user" or (origin == "library" and not is_printer):
            return origin
        frame = frame.f_back
    return "library"


def printed_so_far(record: Record, step_at: Callable[[int], int], ignored: str | None) -> Printed:
    """Return what all the launch's processes have printed, without the matches of `ignored`."""
    packers = {"user": Packer(), "library": Packer()}
    for origin, tick, writer, line in _all_lines(record):
        # A terminal shows only what follows the last return. A library does that for progress bars.
        _, was_overwritten, shown = line.rstrip("\r").rpartition("\r")
        if origin in packers and shown.strip() and not (was_overwritten and origin == "library"):
            shown = re.sub(ignored, "", shown) if ignored else shown
            packers[origin].add(f"{step_at(tick) if tick else 0}\t{writer}\t{shown}\n")
    return Printed(own=packers["user"].finish(), of_libraries=packers["library"].finish())


def _all_lines(record: Record) -> Iterator[tuple[str, int, str, str]]:
    """Yield the origin, the step, the writer and the text of each line."""
    from_python = set()
    for entry in record.lines("lines"):
        origin, tick, writer, number, line = entry.split("\t", 4)
        if number == "2":
            from_python.add(line.rpartition("\r")[2])
        yield origin, int(tick), writer, line
    for line in record.lines("stdout"):
        yield "library" if _NATIVE_MESSAGE.match(line) else "user", 0, OTHER_WRITER, line
    for line in record.lines("stderr"):
        if line.rpartition("\r")[2] not in from_python:
            yield "library", 0, OTHER_WRITER, line
