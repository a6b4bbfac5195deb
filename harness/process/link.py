"""A case's end of the protocol."""

from __future__ import annotations

from time import monotonic
from typing import Any

from .. import protocol
from .pipe import Pipe


class Link:
    """It keeps the requests that a process must be told if it joins later."""

    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        self.set_up: list[bytes] = []  # that have been answered
        self.current = b""
        self.deadline = 0.0  # of the current one
        self._is_set_up = False

    def receive(self) -> protocol.Request[Any]:
        line = self.pipe.receive()
        request, limit = protocol.decode_request(line)
        self.set_up += [self.current] * self._is_set_up
        self._is_set_up = isinstance(request, (protocol.Open, protocol.Follow))
        self.current, self.deadline = line, monotonic() + limit
        return request
