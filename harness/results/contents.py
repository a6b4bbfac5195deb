"""Takes what a file holds apart, into values, arrays and texts that are small enough to send."""

from __future__ import annotations

import enum
import hashlib
import io
import numbers
import os
import sys
from collections.abc import Mapping, Set
from typing import Any

import torch

from ..protocol import MOST_VALUES, Content, Sketch, Text
from .arrays import dtype_name, raw_bytes
from .origins import is_library_class
from .packing import Packer, without_our_paths
from .values import is_tensor

_WIDTH = 256  # A sketch of this width gives a distance to within about 10%.
_SAMPLED = 512
_PIECE = _WIDTH << 14  # This many values are converted and added up at once.
_DEPTH = 40
# These are the dtypes and sizes of the states of torch's generators.
_GENERATOR_STATES = {("uint8", 5056), ("uint8", 816), ("uint8", 16)}
_TWISTER_WORDS = 625


class Contents:
    def __init__(self) -> None:
        self.texts: dict[str, Text] = {}
        self._values: dict[str, Any] = {}
        self._arrays: dict[str, Sketch] = {}
        self._settings: list[str] = []
        self._count = 0
        self._open: list[int] = []  # These containers are being read.

    def finished(self) -> Content:
        return Content(self.texts, self._values, self._arrays, tuple(self._settings))

    def include(self, place: str, content: Content) -> None:
        self.texts.update({place + part: text for part, text in content.texts.items()})
        self._values.update({place + part: value for part, value in content.values.items()})
        self._arrays.update({place + part: array for part, array in content.arrays.items()})

    def add(self, place: str, value: Any) -> None:
        if id(value) in self._open or _is_generator_state(value):
            return
        if len(self._open) > _DEPTH:
            raise ValueError(f"it is nested more than {_DEPTH} deep")
        self._open.append(id(value))
        self._add(place, _as_tensor_or_list(value))
        self._open.pop()

    def _add(self, place: str, value: Any) -> None:
        if is_tensor(value):
            if (dtype_name(value), value.numel()) not in _GENERATOR_STATES or "rng" not in place:
                self._arrays[place] = _sketch(value)
        elif isinstance(value, io.StringIO):
            packer = Packer()
            packer.add(value.getvalue())
            self.texts[place] = packer.finish()
        elif _is_scalar(value):
            self._keep(place, _plain(value), 1)
        elif isinstance(value, (list, tuple)) and all(map(_is_scalar, value)):
            self._keep(place, [_plain(part) for part in value], len(value))
        else:
            for key, part in self._parts(place, value):
                self.add(f"{place}[{key}]", part)

    def _keep(self, place: str, value: Any, count: int) -> None:
        self._count += count
        if self._count > MOST_VALUES:
            raise ValueError(f"it has more than {MOST_VALUES:,} values outside arrays")
        self._values[place] = value

    def _parts(self, place: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, (list, tuple)):
            return enumerate(value)
        if isinstance(value, Set):
            return [("members", sorted(map(str, value)))]
        if isinstance(value, type) or (callable(value) and not isinstance(value, torch.nn.Module)):
            return ()
        if hasattr(value, "state_dict"):
            return value.state_dict().items()
        if hasattr(value, "columns") and hasattr(value, "items"):  # It is a table.
            return [(name, column.to_numpy()) for name, column in value.items()]
        if hasattr(value, "__array__"):
            return [("values", value.__array__())]
        if any(map(is_library_class, type(value).__mro__)):
            self._settings.append(place)
        fields = getattr(value, "__dict__", None)
        return fields.items() if fields is not None else [("text", str(value))]


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, (str, bytes, numbers.Real, enum.Enum, os.PathLike))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, bytes):
        return f"bytes with the digest {hashlib.sha1(value).hexdigest()}"
    return without_our_paths(str(value.value if isinstance(value, enum.Enum) else value))


def _as_tensor_or_list(value: Any) -> Any:
    """Convert numpy's arrays and scalars, and leave everything else as it is."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return value.item()
    if not (numpy and isinstance(value, numpy.ndarray)):
        return value
    if value.dtype.kind not in "fiubc":
        return value.tolist()
    # Older releases lack unsigned types that are wider than a byte.
    is_unsigned = value.dtype.kind == "u" and value.itemsize > 1
    return torch.from_numpy(value.astype("int64" if is_unsigned else value.dtype.name))


def _is_generator_state(value: Any) -> bool:
    """Return whether this has the form of the state of a random generator of Python or numpy.

    Such states say nothing about the results.
    """
    if isinstance(value, Mapping):
        return "bit_generator" in value
    if not (isinstance(value, (list, tuple)) and len(value) in (3, 5)):
        return False
    is_pythons = isinstance(value[1], (list, tuple)) and len(value[1]) == _TWISTER_WORDS
    return (is_pythons and value[2] is None) or (
        isinstance(value[0], str) and value[0] == "MT19937"
    )


def _sketch(tensor: Any) -> Sketch:
    values = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach()
    values = values.to_dense() if values.layout != torch.strided else values
    values = (torch.view_as_real(values) if values.is_complex() else values).reshape(-1)
    sums = torch.zeros(_WIDTH, dtype=torch.float64, device="cpu")
    digest, squares, not_finite = hashlib.sha1(), 0.0, 0
    for start in range(0, len(values), _PIECE):
        digest.update(raw_bytes(values[start : start + _PIECE]))
        piece = values[start : start + _PIECE].double()
        not_finite += int((~piece.isfinite()).sum())
        piece = piece.nan_to_num(0, 0, 0)
        squares += float(piece.square().sum())
        sums += _signed_sums(piece, first_row=start // _WIDTH)
    count = min(len(values), _SAMPLED)
    places = torch.linspace(0, max(len(values) - 1, 0), count, dtype=torch.float64, device="cpu")
    return Sketch(
        dtype=dtype_name(tensor),
        shape=tuple(tensor.shape),
        digest=digest.hexdigest(),
        norm=squares**0.5,
        not_finite=not_finite,
        sample=values[places.round().long()].double().tolist(),
        sums=sums.tolist() if len(values) > _SAMPLED else [],
    )


def _signed_sums(values: Any, first_row: int) -> Any:
    """Return a count sketch: rows of values, added up with signs that are always the same."""
    rows = torch.nn.functional.pad(values, (0, -len(values) % _WIDTH)).view(-1, _WIDTH)
    numbers = torch.arange(first_row, first_row + len(rows), device="cpu")
    signs = (numbers * numbers * 2654435761 >> 13 & 1) * 2 - 1
    return signs.double() @ rows
