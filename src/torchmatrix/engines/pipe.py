"""The reading half of a worker's pipe, fed by whichever engine started it."""

import queue
import threading
from collections.abc import Callable, Iterable

from torchmatrix.model.protocol import message_end
from torchmatrix.system.secrets import SEARCHED

WORKER_ARGS = ("-m", "torchmatrix_harness")
STDOUT, STDERR = 1, 2
# Keep more characters than are searched for secrets, so that trimming here cannot cut one in two.
_KEPT_BYTES = 8 * SEARCHED


class Streams:
    """Both streams are always drained, so that a worker that prints a lot never blocks."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._partial = bytearray()
        self._printed = bytearray()
        self._readers: list[threading.Thread] = []

    def drain(self, chunks: Callable[[], Iterable[tuple[int, bytes]]], *, final: bool) -> None:
        """Read pairs of (stream, data) in the background.

        If `final` is set, the end of the chunks means that the worker has ended.
        """

        def read() -> None:
            try:
                for stream, data in chunks():
                    self._take(stream, data)
            except (OSError, ValueError):
                pass  # Another thread has closed the stream.
            finally:
                if final:
                    self._lines.put(None)

        self._readers.append(threading.Thread(target=read, daemon=True))
        self._readers[-1].start()

    def _take(self, stream: int, data: bytes) -> None:
        if stream != STDOUT:
            self._printed += data
            del self._printed[:-_KEPT_BYTES]
            return
        self._partial += data
        while (end := message_end(self._partial, len(self._partial))) is not None:
            self._lines.put(bytes(memoryview(self._partial)[:end]))
            del self._partial[: end + 1]

    def receive(self, timeout: float) -> bytes:
        try:
            line = self._lines.get(timeout=max(timeout, 0))
        except queue.Empty:
            raise TimeoutError from None
        if line is None:
            self._lines.put(None)
            self.wait(0.5)
            raise EOFError
        return line

    def wait(self, seconds: float) -> None:
        for reader in self._readers:
            reader.join(seconds)

    def last_words(self) -> str:
        return self._printed.decode(errors="replace").strip()
