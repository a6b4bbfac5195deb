"""A container that has the user's terminal, as under `docker run --interactive`."""

import os
import shutil
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker.errors import APIError

from torchmatrix.engines.docker.containers import Container


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


class AttachedContainer(Container):
    removes_itself = False  # Removing the container would lose its exit status.

    def run_to_its_end(self) -> int:
        try:
            with self._raw_terminal():
                threading.Thread(target=self._pass_input, daemon=True).start()
                for reader in self._readers:
                    reader.join()
            return int(self._client.wait(self.id, timeout=None)["StatusCode"])
        finally:
            self.close()

    def _take(self, stream: int, data: bytes) -> None:
        file = (sys.stderr if stream == 2 else sys.stdout).buffer
        file.write(data)
        file.flush()

    def _pass_input(self) -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    @contextmanager
    def _raw_terminal(self) -> Iterator[None]:
        """Put the user's terminal in raw mode.

        The container's own terminal then echoes the keys, and turns Ctrl-C into a signal.
        """
        if not self._has_terminal:
            yield
            return
        size, settings = shutil.get_terminal_size(), termios.tcgetattr(0)
        with suppress(APIError):  # It may have ended already.
            self._client.resize(self.id, height=size.lines, width=size.columns)
        tty.setraw(0, termios.TCSANOW)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
