"""A launch's end of the protocol."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn

from .. import protocol
from .endings import exit_now
from .pipe import Pipe


class Link:
    """A Link keeps the requests that a process must be told if it joins the launch later."""

    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        self.opening = b""  # This is the request that has opened the case.
        self.current = b""
        self.deadline = 0.0  # The current request must be answered by then.

    def receive(self) -> protocol.Request[Any]:
        return self.adopt(self.pipe.receive())

    def adopt(self, line: bytes) -> protocol.Request[Any]:
        """Make this the current request."""
        request, limit = protocol.decode_request(line)
        if isinstance(request, protocol.Open):
            self.opening = line
        self.current, self.deadline = line, monotonic() + limit
        return request

    def seconds_left(self) -> float:
        return self.deadline - monotonic()

    def refuse(self, failure: protocol.Failure) -> NoReturn:
        """Answer the current request and every later one with this failure."""
        with suppress(EOFError, BrokenPipeError):
            while True:
                self.pipe.send(protocol.encode_reply(failure))
                self.receive()
        exit_now(0)
