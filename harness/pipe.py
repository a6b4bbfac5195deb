"""Messages over a pair of file descriptors."""

from __future__ import annotations

import os

from .protocol import take_message

_LARGE = 1 << 16  # bytes


class Pipe:
    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._buffer = bytearray()

    def send(self, line: bytes) -> None:
        # Adding the newline to a large message would copy it.
        for part in (line, b"\n") if len(line) > _LARGE else (line + b"\n",):
            data = memoryview(part)
            while data:
                data = data[os.write(self.writing, data) :]

    def read_some(self) -> bytes | None:
        """Reads once, and gives the message if it is complete. Messages come one at a time."""
        data = os.read(self.reading, 1 << 20)
        if not data:
            raise EOFError
        self._buffer += data
        return take_message(self._buffer)

    def receive(self) -> bytes:
        line = None
        while line is None:
            line = self.read_some()
        return line

    def close(self) -> None:
        os.close(self.reading)
        os.close(self.writing)
