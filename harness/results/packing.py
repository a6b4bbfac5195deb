"""Compresses a text as it is read, so that neither side of the pipe need hold it whole."""

from __future__ import annotations

import base64
import re
import sys
import zlib

from ..process.failures import strip_internal_paths
from ..protocol import MOST_TEXT_BYTES, Text

_BATCH = 1 << 20  # characters
_ENVIRONMENT = re.compile(re.escape(sys.prefix) + r"(?=/)(/lib/python[\d.]+t?(?=/))?")


def without_our_paths(text: str) -> str:
    """Return the text without the folders in which we have put this build and the user's files."""
    return _ENVIRONMENT.sub("<environment>", strip_internal_paths(text)) if "/" in text else text


class Packer:
    def __init__(self) -> None:
        self._compressor = zlib.compressobj(1)
        self._packed: list[bytes] = []
        self._waiting: list[str] = []
        self._waiting_size = self._size = 0

    def add(self, lines: str) -> None:
        self._waiting.append(lines)
        self._waiting_size += len(lines)
        if self._waiting_size > _BATCH:
            self._pack()

    def finish(self) -> Text:
        self._pack()
        packed = base64.b64encode(b"".join([*self._packed, self._compressor.flush()]))
        return Text(packed.decode(), is_cut=self._size > MOST_TEXT_BYTES)

    def _pack(self) -> None:
        if self._size <= MOST_TEXT_BYTES:
            data = without_our_paths("".join(self._waiting)).encode(errors="backslashreplace")
            self._packed.append(self._compressor.compress(data))
            self._size += len(data)
        self._waiting, self._waiting_size = [], 0
