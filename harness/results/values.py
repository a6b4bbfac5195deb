"""Takes whatever a step returns apart, into named arrays."""

from __future__ import annotations

import array
import dataclasses
import datetime
import enum
import numbers
import os
import sys
from collections import deque
from collections.abc import Mapping, Sequence, Set
from typing import Any, Iterator

import torch

from ..protocol import Leaf, Role
from .arrays import Array, ArrayStore, TensorArray
from .origins import is_library_class

_DEPTH = 50
_SAID_BY_THEIR_TEXT = (
    *(enum.Enum, numbers.Number, os.PathLike, range, slice),
    *(datetime.date, datetime.time, datetime.timedelta),
)


class Reader:
    """A Reader collects the leaves of values. What it cannot read is named in `unread`."""

    def __init__(self) -> None:
        self.shelf = ArrayStore()
        self.leaves: list[Leaf] = []
        self.unread: list[str] = []
        # These are objects of libraries, of which only the arrays are read.
        self.inner: list[str] = []
        # These containers are being read. The list shows when one lies inside itself.
        self._open: list[int] = []

    def read(self, name: str, value: Any, role: Role = "output", norm: float = 0.0) -> None:
        if id(value) in self._open:
            return
        self._open.append(id(value))
        is_inner = bool(self.inner) and name.startswith(f"{self.inner[-1]}.")
        try:
            if len(self._open) > _DEPTH:
                raise TypeError("nested too deeply")
            whole = _as_array(value)
            if not whole:
                parts = list(_parts(value))
                if not is_inner and len(self._open) > 1 and _is_inner_object(value):
                    self.inner.append(name)
                for suffix, part in parts:
                    self.read(name + suffix, part, role, norm)
            elif not is_inner or _is_array_like(value) or is_tensor(value):
                self.leaves.append(self.shelf.add(name, whole, role, norm))
        except Exception:  # A user's object can raise anything.
            if not is_inner:
                self.unread.append(f"{name} ({type(value).__name__})")
        finally:
            self._open.pop()


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _as_array(value: Any) -> Array | None:
    """Return the value as one array, or None if it is a container."""
    if is_tensor(value):
        return None if _is_sparse(value) or value.is_nested else TensorArray(value)
    if value is None:
        return _bytes(b"None", "None")
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _bytes(bytes(value), "bytes")
    if _is_array_like(value):
        return _numpy_array(sys.modules["numpy"].asarray(value))
    if _is_number(value):
        return _numbers([value], ())
    if isinstance(value, complex):
        return _numbers([value.real, value.imag], (2,))
    is_list = isinstance(value, (list, tuple, deque, array.array)) and not hasattr(value, "_fields")
    if is_list and all(map(_is_number, value)):
        return _numbers(value, (len(value),))
    if isinstance(value, Set):
        return _text(repr(sorted(map(repr, value))))
    if isinstance(value, _SAID_BY_THEIR_TEXT) or type(value).__name__ in ("dtype", "device"):
        return _text(str(value))
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if is_tensor(value) and value.is_nested:
        yield from _parts(value.unbind())
    elif is_tensor(value):  # It is sparse, and as a dense tensor it might not fit in memory.
        entries = (value if value.is_sparse else value.to_sparse_coo()).detach().coalesce()
        yield from ((".indices", entries.indices()), (".values", entries.values()))
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        yield from ((f".{name}", item) for name, item in zip(value._fields, value))
    elif isinstance(value, (Sequence, deque)):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif dataclasses.is_dataclass(value):
        yield from (
            (f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)
        )
    elif _is_array_like(value):  # It is an array of objects or of text.
        yield "", sys.modules["numpy"].asarray(value).tolist()
    elif hasattr(value, "state_dict"):
        yield from _parts(value.state_dict())
    else:
        slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
        names = [
            *getattr(value, "__dict__", {}),
            *(slot for slot in slots if not slot.startswith("__")),
        ]
        if not names or callable(value) or isinstance(value, type(sys)):
            raise TypeError("it shows no values")
        yield from ((f".{name}", getattr(value, name)) for name in names)


def _is_inner_object(value: Any) -> bool:
    is_container = isinstance(value, (Mapping, Sequence, deque)) or dataclasses.is_dataclass(value)
    return is_library_class(type(value)) and not (is_container or _is_array_like(value))


def _is_sparse(tensor: Any) -> bool:
    return "sparse" in str(tensor.layout)


def _is_array_like(value: Any) -> bool:
    has_array = hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")
    return has_array and "numpy" in sys.modules


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1 << 63)


def _numbers(values: Any, shape: tuple[int, ...]) -> Array:
    if any(isinstance(value, float) for value in values):
        return Array(memoryview(array.array("d", values)), "float", "float64", shape)
    return Array(memoryview(array.array("q", values)), "int", "int64", shape)


def _text(text: str) -> Array:
    return _bytes(text.encode(errors="backslashreplace"), "str")


def _bytes(data: bytes, dtype: str) -> Array:
    return Array(memoryview(data), dtype, "uint8", (len(data),))


def _numpy_array(values: Any) -> Array | None:
    dtype = values.dtype.name
    if values.dtype.kind == "c":
        values = sys.modules["numpy"].stack([values.real, values.imag], axis=-1)
    if values.dtype.kind not in "fiub":
        return None
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    flat = values.reshape(-1) if values.flags.c_contiguous else values.flat
    return Array(flat, dtype, values.dtype.name, values.shape)
