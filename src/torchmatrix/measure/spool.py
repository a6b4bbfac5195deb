"""Pieces of results that workers have sent, kept on disk so that memory holds a few at a time."""

import base64
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from torchmatrix.measure.worker import SETUP_LIMIT, Worker
from torchmatrix.model.errors import MachineError
from torchmatrix.model.protocol import Leaf, ReadPieces, piece_size
from torchmatrix.system.scratch import scratch

_VALUES_AT_ONCE = 1 << 20


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int]] = {}  # by digest: length and offset

    def read(self, digest: str) -> bytes | None:
        place = self._places.get(digest)
        return os.pread(self._file.fileno(), *place) if place else None

    def fetch(self, worker: Worker, pieces: Iterable[tuple[Leaf, str]]) -> None:
        """Each is a leaf and one of its digests. Small ones travel together."""
        batch: dict[str, int] = {}
        values = 0
        for leaf, digest in pieces:
            if digest in self._places or digest in batch:
                continue
            batch[digest] = min(math.prod(leaf.shape), piece_size(leaf.shape))
            values += batch[digest]
            if values >= _VALUES_AT_ONCE // 2:
                self._fetch(worker, list(batch))
                batch, values = {}, 0
        if batch:
            self._fetch(worker, list(batch))

    def fetch_leaves(self, worker: Worker, leaves: Iterable[Leaf]) -> None:
        self.fetch(worker, ((leaf, digest) for leaf in leaves for digest in leaf.pieces))

    def _fetch(self, worker: Worker, digests: list[str]) -> None:
        reply = worker.ask(ReadPieces(digests), SETUP_LIMIT)
        try:
            for digest, text in zip(digests, reply.data, strict=True):
                offset = self._file.tell()
                self._places[digest] = self._file.write(base64.b64decode(text)), offset
            self._file.flush()
        except OSError as error:
            raise MachineError(
                f"cannot keep the outputs to compare ({error.strerror})",
                "make room on the cache's disk, or set TORCHMATRIX_CACHE",
            ) from None


@contextmanager
def open_spool() -> Iterator[Spool]:
    with scratch() as folder, tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file)
