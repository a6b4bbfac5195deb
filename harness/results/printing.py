"""Keeps what a program prints, with the user's own lines apart from those of libraries."""

from __future__ import annotations

import ctypes
import io
import os
import re
import sys
import tempfile
from typing import IO, Any, Callable

from ..hooks import fast_clock
from ..hooks.threads import is_main
from ..process.failures import as_they_know_it
from ..protocol import Follow
from .origins import origin_of

MOST_BYTES = 16 << 20
# A model, an optimizer or a config. Each release words its own.
_OBJECT = re.compile(r"[A-Z]\w+ ?[({]\n|PyTorch (built with|version):.*\n.")


def start_listening(follow: Follow) -> Printed:
    """Do the part of following a program that must begin before its first line."""
    if follow.has_fast_clock:
        fast_clock.start()
    return Printed()


class Printed:
    """The text lies in files, or a chatty script would seem to leak memory."""

    def __init__(self) -> None:
        self.current_step: Callable[[], int] = lambda: 1  # Each line is labelled with this.
        self._own, self._others = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._line = io.StringIO()  # This holds the line that has not ended yet.
        sys.stdout.flush()
        os.dup2(self._others.fileno(), 1)
        sys.stdout, sys.stderr = _Stream(1, self._take), _Stream(2, self._take)

    def _take(self, text: str) -> None:
        self._line.write(text)
        if "\n" not in text and "\r" not in text:
            return
        *lines, unfinished = self._line.getvalue().split("\n")
        self._line = io.StringIO()
        self._line.write(unfinished.rpartition("\r")[2])
        for line in lines:
            shown = line.rstrip("\r").rpartition("\r")[2]  # A terminal would show only this.
            self._own.write(f"{self.current_step()} {shown}\n".encode(errors="replace"))

    def own_lines(self) -> list[tuple[int, str]]:
        self._take("\n")
        lines = (line.partition(" ") for line in _read(self._own).split("\n")[:-1])
        return [(int(step), text) for step, _, text in lines if text.strip()]

    def of_libraries(self) -> str:
        """With that of other programs that it has started."""
        ctypes.CDLL(None).fflush(None)
        return _read(self._others)

    def is_cut(self) -> bool:
        return max(os.fstat(f.fileno()).st_size for f in (self._own, self._others)) > MOST_BYTES


class _Stream(io.TextIOWrapper):
    def __init__(self, number: int, take: Callable[[str], None]) -> None:
        raw = io.BufferedWriter(io.FileIO(number, "w", closefd=False))
        super().__init__(raw, "utf-8", "backslashreplace", line_buffering=number == 2)
        self._is_errors, self._take = number == 2, take

    def write(self, text: str) -> int:
        if is_main() and _is_users(sys._getframe(1)) and not _OBJECT.search(text):
            self._take(text)
            if not self._is_errors:
                return len(text)
        return super().write(text)


def _is_users(frame: Any) -> bool:
    """Also through logging or pprint, but not as a warning."""
    while frame and origin_of(frame.f_code.co_filename) == "plumbing":
        if frame.f_globals.get("__name__") in ("warnings", "_py_warnings"):
            return False
        frame = frame.f_back
    return bool(frame) and origin_of(frame.f_code.co_filename) == "user"


def _read(file: IO[bytes]) -> str:
    file.flush()
    return as_they_know_it(os.pread(file.fileno(), MOST_BYTES, 0).decode(errors="replace"))
