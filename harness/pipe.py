"""Lines over a pair of file descriptors."""

from __future__ import annotations

import os


class Pipe:
    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._buffer = bytearray()

    def send(self, line: bytes) -> None:
        data = memoryview(line + b"\n")
        while data:
            data = data[os.write(self.writing, data) :]

    def read_some(self) -> bytes | None:
        """Reads once, and gives the line if it is complete. Lines come one at a time."""
        data = os.read(self.reading, 1 << 20)
        if not data:
            raise EOFError
        self._buffer += data
        if not data.endswith(b"\n"):
            return None
        line = bytes(self._buffer[:-1])
        self._buffer.clear()
        return line

    def receive(self) -> bytes:
        line = None
        while line is None:
            line = self.read_some()
        return line

    def close(self) -> None:
        os.close(self.reading)
        os.close(self.writing)
