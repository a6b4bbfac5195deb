"""The files that a program has written, in a form that is small enough to send and compare."""

from __future__ import annotations

import hashlib
import importlib
import json
import numbers
import pickle
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

import torch

from ..process.failures import as_they_know_it
from ..protocol import SavedFile, Sketch
from .arrays import dtype_name
from .origins import is_library_class
from .values import is_tensor

_WIDTH = 256  # of a sketch, which then has a distance to within about 10%
_MOST_TEXT = 16 << 20  # bytes
_MOST_VALUES = 500_000
_DEPTH = 20


def read_saved(name: str, path: Path, users_code: str) -> SavedFile:
    is_named = _is_named(path, users_code)
    try:
        if load := _LOADERS.get(path.suffix.lower()):
            content = _Content()
            content.add("", load(path), 0)
            return SavedFile(name, is_named, values=content.values, arrays=content.arrays)
        if path.stat().st_size <= _MOST_TEXT and "\0" not in (text := path.read_text("utf-8")):
            return SavedFile(name, is_named, text=as_they_know_it(text))
    except Exception:  # it may hold anything
        pass
    return SavedFile(name, is_named, digest=_digest(path))


def _is_named(path: Path, code: str) -> bool:
    """Whether a text in the code begins with its first word, and one has its suffix."""
    word = re.search(r"[A-Za-z]+", path.stem)
    has_word = not word or re.search(rf"""["'/}}]_?{word[0]}(?![A-Za-z])""", code)
    return bool(has_word and re.search(re.escape(path.suffix) + r"\b", code))


def _from_torch(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=False)  # the workload's own file


def _from_numpy(path: Path) -> Any:
    return importlib.import_module("numpy").load(path, allow_pickle=True)


def _from_image(path: Path) -> Any:
    with importlib.import_module("PIL.Image").open(path) as image:
        return importlib.import_module("numpy").asarray(image, dtype="float32")


_LOADERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".bin", ".tar"), _from_torch),
    **dict.fromkeys((".npy", ".npz"), _from_numpy),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), _from_image),
    **dict.fromkeys((".pkl", ".pickle"), lambda path: pickle.loads(path.read_bytes())),
    ".json": lambda path: json.loads(path.read_bytes()),
    ".safetensors": lambda path: importlib.import_module("safetensors.torch").load_file(path),
}


class _Content:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.arrays: dict[str, Sketch] = {}

    def add(self, place: str, value: Any, depth: int) -> None:
        if depth > _DEPTH or len(self.values) > _MOST_VALUES:
            raise ValueError("too large to send")
        if issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ())):
            value = torch.as_tensor(value.copy()) if value.dtype.kind in "fiub" else value.tolist()
        parts: Any = ()
        if is_tensor(value):
            self.arrays[place] = _sketch(value)
        elif isinstance(value, str):
            self.values[place] = as_they_know_it(value)
        elif isinstance(value, numbers.Real):
            self.values[place] = int(value) if isinstance(value, numbers.Integral) else float(value)
        elif isinstance(value, Mapping):
            parts = value.items()
        elif isinstance(value, (list, tuple)):
            self.values[f"{place}[length]"], parts = len(value), enumerate(value)
        elif hasattr(value, "state_dict"):
            parts = value.state_dict().items()
        elif hasattr(value, "__array__"):  # such as a table
            self.add(place, value.__array__(), depth + 1)
        elif is_library_class(type(value)) and not depth:
            raise ValueError("a library's object, which each release lays out anew")
        elif not is_library_class(type(value)) and not callable(value):
            parts = getattr(value, "__dict__", {}).items()
        for key, part in parts:
            self.add(f"{place}[{key}]", part, depth + 1)


def _sketch(tensor: Any) -> Sketch:
    """A count sketch: its rows of _WIDTH values, added up with signs that are always the same."""
    values = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach()
    values = values.to_dense() if values.layout != torch.strided else values
    values = (torch.view_as_real(values) if values.is_complex() else values).reshape(-1)
    values = values.float() if values.element_size() < 4 else values
    values = values if values.is_floating_point() else values.double()
    whole = len(values) // _WIDTH * _WIDTH
    rows, rest = values[:whole].view(-1, _WIDTH), values[whole:]
    numbers = torch.arange(len(rows), device="cpu")
    signs = (numbers * numbers * 2654435761 >> 13 & 1) * 2 - 1
    with torch.autocast("cpu", enabled=False):
        sums = (signs.to(rows.dtype) @ rows).tolist() if whole else []
    return Sketch(dtype_name(tensor), tuple(tensor.shape), sums + rest.tolist())


def _digest(path: Path) -> str:
    digest = hashlib.sha1()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
