"""Values in row-major order, read a piece at a time so that no whole copy is ever made."""

from __future__ import annotations

import ctypes
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Sequence

import torch

from ..protocol import Leaf, Pieces, ReadPieces, Role, piece_size

_NUMPY_HAS = ("float16", "float32", "float64")
_SAMPLED = 64
# Only this many pieces are hashed at once, since each is a copy if its tensor is not contiguous.
_PIECES_AT_ONCE = 4


class Array:
    """An Array holds the values of anything but a tensor.

    `flat` can be sliced, and a slice has `tobytes`.
    """

    def __init__(self, flat: Any, dtype: str, stored: str, shape: tuple[int, ...]) -> None:
        self.dtype, self.stored, self.shape = dtype, stored, shape
        self.strides: tuple[int, ...] | None = None
        self._flat = flat

    def read(self, start: int, stop: int) -> Any:
        return self._flat[start:stop].tobytes()

    def count_nans(self, start: int, stop: int) -> int:
        if not self.stored.startswith("float"):
            return 0
        part = self._flat[start:stop]
        return sum(map(math.isnan, part)) if isinstance(part, memoryview) else (part != part).sum()

    def first(self) -> float:
        return float(self._flat[0])


class TensorArray(Array):
    def __init__(self, tensor: Any) -> None:
        self.dtype = dtype_name(tensor)
        tensor = tensor.detach()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        elif tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        self.strides = tuple(tensor.stride())
        tensor = tensor.resolve_conj().resolve_neg()
        self._tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        self.shape, self.stored = tuple(self._tensor.shape), dtype_name(self._tensor)
        if self._tensor.is_floating_point() and self.stored not in _NUMPY_HAS:
            self.stored = "float32"

    def _part(self, start: int, stop: int) -> Any:
        return _flat_slice(self._tensor, start, stop).to(getattr(torch, self.stored))

    def read(self, start: int, stop: int) -> Any:
        return _view(self._part(start, stop).cpu())

    def count_nans(self, start: int, stop: int) -> int:
        if not self._tensor.is_floating_point():
            return 0
        part = self._part(start, stop)
        # max is much quicker than isnan, so it is asked first.
        return int(part.isnan().sum()) if part.max().isnan() else 0

    def first(self) -> float:
        return float(self._part(0, 1))


class ArrayStore:
    """This describes arrays by digests, and keeps them until the host has what it needs."""

    def __init__(self) -> None:
        self._pieces: dict[str, tuple[Array, int, int]] = {}

    def add(self, name: str, array: Array, role: Role = "output", norm: float = 0.0) -> Leaf:
        size, step = math.prod(array.shape), piece_size(array.shape)
        spans = [(start, min(start + step, size)) for start in range(0, size, step)]
        nans = sum(int(array.count_nans(*span)) for span in spans)
        digests: list[str] = []
        for first in range(0, len(spans), _PIECES_AT_ONCE):
            digests += _digests(
                [array.read(*span) for span in spans[first : first + _PIECES_AT_ONCE]]
            )
        self._pieces.update((digest, (array, *span)) for digest, span in zip(digests, spans))
        is_number = size == 1 and array.stored.startswith("float")
        return Leaf(
            name=name,
            role=role,
            dtype=array.dtype,
            stored=array.stored,
            shape=array.shape,
            pieces=tuple(digests),
            strides=array.strides,
            nans=nans,
            norm=norm,
            value=array.first() if is_number else None,
        )

    def read(self, request: ReadPieces) -> Pieces:
        """Return the requested pieces. A piece that only another rank has is empty."""
        places = (self._pieces.get(digest) for digest in request.digests)
        return Pieces(tuple(place[0].read(*place[1:]) if place else b"" for place in places))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def raw_bytes(tensor: Any) -> bytes:
    return bytes(_view(tensor))


def _view(tensor: Any) -> memoryview:
    """Return the tensor's bytes, without numpy, which a build may lack.

    If the tensor is contiguous, the view is of its own memory.
    """
    tensor = tensor.contiguous()
    size = tensor.numel() * tensor.element_size()
    memory: Any = (ctypes.c_char * size).from_address(tensor.data_ptr())
    memory.owner = tensor  # This keeps the tensor alive for as long as the view.
    return memoryview(memory).cast("B")


def _digest(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()


def _digests(pieces: Sequence[bytes]) -> list[str]:
    """Return the digest of each piece, hashing several in threads.

    Hashing releases the GIL. The threads have ended before the next step.
    """
    if len(pieces) == 1:
        return [_digest(pieces[0])]
    with ThreadPoolExecutor(len(pieces)) as pool:
        return list(pool.map(_digest, pieces))


def is_plain(tensor: Any) -> bool:
    is_special = tensor.is_quantized or tensor.is_nested or tensor.device.type == "meta"
    return bool(tensor.layout == torch.strided and not is_special)


def sample(tensor: Any) -> tuple[float, ...]:
    """Return a few of the tensor's values, enough to tell whether its random numbers differ."""
    if not is_plain(tensor) or not tensor.numel():
        return ()
    tensor = torch.atleast_1d(tensor.detach())
    count = min(tensor.numel(), _SAMPLED)
    places = torch.arange(count, device="cpu") * (tensor.numel() // count)
    index = []
    for size in reversed(tensor.shape):
        index.append(places % size)
        places = torch.div(places, size, rounding_mode="floor")
    try:
        return tuple(float(value.real) for value in tensor[tuple(reversed(index))].tolist())
    except RuntimeError:  # Its dtype cannot be indexed.
        return ()


def _flat_slice(tensor: Any, start: int, stop: int) -> Any:
    if tensor.dim() <= 1 or tensor.is_contiguous():
        return tensor.reshape(-1)[start:stop]
    row = tensor[0].numel()
    first, last = start // row, (stop - 1) // row
    if row <= stop - start:
        return tensor[first : last + 1].reshape(-1)[start - first * row : stop - first * row]
    parts = [
        _flat_slice(tensor[index], max(start - index * row, 0), min(stop - index * row, row))
        for index in range(first, last + 1)
    ]
    return torch.cat(parts)
