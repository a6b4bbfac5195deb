"""Pieces of results that workers have sent, kept on disk so that memory holds a few at a time."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO

from torchmatrix.analysis.outputs.values import TEXTS
from torchmatrix.measure.worker import SETUP_LIMIT, Worker
from torchmatrix.model.errors import MachineError
from torchmatrix.model.protocol import Failure, Leaf, ReadPieces, piece_size
from torchmatrix.system.scratch import scratch
from torchmatrix.system.secrets import masked_bytes

_VALUES_AT_ONCE = 1 << 20

Piece = tuple[Leaf, str]  # a leaf and one of its digests


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int]] = {}  # by digest: length and offset

    def read(self, digest: str) -> bytes | None:
        place = self._places.get(digest)
        return os.pread(self._file.fileno(), *place) if place else None

    def fetch_each(self, wanted: Mapping[Worker, Sequence[Piece]]) -> dict[Worker, Failure]:
        """Fetch the wanted pieces from all workers at once, and return the failures by worker."""
        asked = set(self._places)
        batches = {worker: _batches(pieces, asked) for worker, pieces in wanted.items()}
        failures: dict[Worker, Failure] = {}
        while not failures:
            due = {
                worker: batch
                for worker, remaining in batches.items()
                if (batch := next(remaining, None))
            }
            if not due:
                return {}
            pending = {
                worker: worker.send(ReadPieces([digest for _, digest in batch]), SETUP_LIMIT)
                for worker, batch in due.items()
            }
            for worker, wait in pending.items():
                try:
                    self._keep(due[worker], wait().data)
                except Failure as failure:
                    failures[worker] = failure
        # Another worker may have the pieces that a failed one was asked for.
        return failures | self.fetch_each(
            {survivor: wanted[survivor] for survivor in wanted if survivor not in failures}
        )

    def fetch(self, worker: Worker, pieces: Iterable[Piece]) -> None:
        if failures := self.fetch_each({worker: list(pieces)}):
            raise failures[worker]

    def fetch_leaves(self, worker: Worker, leaves: Iterable[Leaf]) -> None:
        self.fetch(worker, ((leaf, digest) for leaf in leaves for digest in leaf.pieces))

    def _keep(self, pieces: Sequence[Piece], contents: Sequence[bytes]) -> None:
        try:
            for (leaf, digest), data in zip(pieces, contents, strict=True):
                # Mask a text now: a report quotes too few of its characters for a secret to be
                # recognised.
                kept = masked_bytes(data) if leaf.dtype in TEXTS else data
                offset = self._file.tell()
                self._places[digest] = self._file.write(kept), offset
            self._file.flush()
        except OSError as error:
            raise MachineError(
                f"cannot keep the outputs to compare ({error.strerror})",
                "make room on the cache's disk, or set TORCHMATRIX_CACHE",
            ) from None


def _batches(pieces: Iterable[Piece], asked: set[str]) -> Iterator[list[Piece]]:
    """Yield batches of the pieces that no worker has been `asked` for yet.

    Small pieces travel together in one batch.
    """
    batch: list[Piece] = []
    values = 0
    for leaf, digest in pieces:
        if digest in asked:
            continue
        asked.add(digest)
        batch.append((leaf, digest))
        values += min(math.prod(leaf.shape), piece_size(leaf.shape))
        if values >= _VALUES_AT_ONCE // 2:
            yield batch
            batch, values = [], 0
    if batch:
        yield batch


@contextmanager
def open_spool() -> Iterator[Spool]:
    with scratch() as folder, tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file)
