"""Messages over a pair of file descriptors."""

from __future__ import annotations

import fcntl
import mmap
import os
from contextlib import suppress

from ..protocol import message_end

_LARGE = 1 << 16  # bytes
_CAPACITY = 1 << 20  # This is the most that Linux lets any user give a pipe.
_F_SETPIPE_SZ = 1031  # fcntl names this only from Python 3.10 on.


class Pipe:
    """A Pipe carries messages, through a buffer that does not come from malloc.

    Freeing a large block moves glibc's thresholds, and the cases that the supervisor forks later
    would inherit an allocator whose settings are no longer the defaults.
    """

    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._buffer = _mapped(_CAPACITY)
        self._filled = 0
        with suppress(OSError):  # A larger pipe only spares large outputs some wake-ups.
            fcntl.fcntl(writing, _F_SETPIPE_SZ, _CAPACITY)

    def send(self, line: bytes | memoryview) -> None:
        # Adding the newline to a large message would copy it.
        for part in (line, b"\n") if len(line) > _LARGE else (bytes(line) + b"\n",):
            data = memoryview(part)
            while data:
                data = data[os.write(self.writing, data) :]

    def read_some(self) -> memoryview | None:
        """Read once, and return the message if it is complete, or else None.

        The message is valid until the next read. Messages come one at a time, so nothing follows
        one.
        """
        if self._filled == len(self._buffer):
            full, self._buffer = self._buffer, _mapped(2 * self._filled)
            self._buffer.write(full)
        count = os.readv(self.reading, [memoryview(self._buffer)[self._filled :]])
        if not count:
            raise EOFError
        self._filled += count
        end = message_end(self._buffer, self._filled)
        if end is None:
            return None
        self._filled = 0
        return memoryview(self._buffer)[:end]

    def receive(self) -> bytes:
        line = None
        while line is None:
            line = self.read_some()
        return bytes(line)

    def close(self) -> None:
        os.close(self.reading)
        os.close(self.writing)


def _mapped(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
