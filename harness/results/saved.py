"""Reads a file that a program has written, in any format, with the program's own packages."""

from __future__ import annotations

import importlib
import io
import json
import pickle
import re
import shutil
import struct
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from ..protocol import Content
from .contents import Contents
from .packing import Packer

_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_TORCH_ZIP = re.compile(r"[^/]+/data\.pkl")
_LEGACY_TORCH = re.compile(rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.S)
_HEAD = 512  # This many bytes tell a file's format.
_LINES_AT_ONCE = 1 << 20  # characters
_MOST_REASON = 200  # characters


def read_saved(path: Path) -> Content:
    contents = Contents()
    try:
        _read(path, path.name, "", contents)
    except Exception as error:  # The file may hold anything.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        # The host could not recognise a secret that had been cut.
        return Content(problem=reason if len(reason) <= _MOST_REASON else type(error).__name__)
    return contents.finished()


def _read(path: Path, name: str, place: str, contents: Contents) -> None:
    """Add what the file holds. `name` is the one that it has in its archive, if it is in one."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if name.endswith(".distcp"):
        _add_sharded_checkpoint(path.parent, contents)
    elif members := _members(path, name, head):
        for inner_name, suffix, stream in members:
            with stream, tempfile.NamedTemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.flush()
                _read(Path(copy.name), inner_name, place + suffix, contents)
    elif load := _loader(name, head):
        contents.add(place, load(path))
    elif name.endswith(".json") and (parsed := _from_json(path)) is not None:
        contents.add(place, parsed)
    elif b"\0" in head:
        raise ValueError("its format is not one that we know")
    else:
        packer = Packer()
        with path.open(encoding="utf-8", errors="backslashreplace") as text:
            while lines := text.readlines(_LINES_AT_ONCE):
                packer.add("".join(lines))
        contents.texts[place] = packer.finish()


def _add_sharded_checkpoint(folder: Path, contents: Contents) -> None:
    """Add the values of all its shards, since each release deals them out in its own way."""
    for index, stored in _from_pickle(folder / ".metadata").storage_data.items():
        with (folder / stored.relative_path).open("rb") as file:
            file.seek(stored.offset)
            data = io.BytesIO(file.read(stored.length))
        offset = list(index.offset) if index.offset and any(index.offset) else ""
        value = torch.load(data, map_location="cpu", weights_only=False)
        contents.add(f"[{index.fqn}]{offset}", value)


def _members(path: Path, name: str, head: bytes) -> Iterator[tuple[str, str, Any]] | None:
    """Return the name, the place and the stream of each file within this one, if it has any."""
    for mark, module in _COMPRESSED.items():
        if head.startswith(mark):
            return iter([(Path(name).stem, "", importlib.import_module(module).open(path))])
    if head.startswith(b"PK"):
        archive = importlib.import_module("zipfile").ZipFile(path)
        names = [member for member in archive.namelist() if not member.endswith("/")]
        if not any(map(_TORCH_ZIP.fullmatch, names)):
            return (
                (member, f"[{re.sub('[.]npy$', '', member)}]", archive.open(member))
                for member in names
            )
    if head[257:262] == b"ustar":
        tar = importlib.import_module("tarfile").open(path)
        return (
            (entry.name, f"[{entry.name}]", tar.extractfile(entry))
            for entry in tar
            if entry.isfile()
        )
    return None


def _loader(name: str, head: bytes) -> Callable[[Path], Any] | None:
    if head.startswith(b"PK") or _LEGACY_TORCH.match(head):
        return lambda path: torch.load(path, map_location="cpu", weights_only=False)
    if ".tfevents." in name:
        return _from_tensorboard
    if name == ".metadata":  # It says where each value of a sharded checkpoint lies.
        return lambda path: len(_from_pickle(path).state_dict_metadata) > 0
    if name.endswith(".safetensors"):
        return importlib.import_module("safetensors.torch").load_file  # type: ignore[no-any-return]
    return next((load for marks, load in _BY_MARK.items() if head.startswith(marks)), None)


def _from_json(path: Path) -> Any:
    """Return the parsed JSON, or None if each line has an object, to be read as text instead."""
    text = path.read_text("utf-8-sig")
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        raise ValueError("it is not valid JSON") from None
    return [None] if parsed is None else parsed


def _from_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        objects = [pickle.load(file)]  # The workload itself has written this.
        while file.peek(1):
            objects.append(pickle.load(file))
    return objects[0] if len(objects) == 1 else objects


def _from_image(path: Path) -> Any:
    numpy, frames = importlib.import_module("numpy"), importlib.import_module("PIL.ImageSequence")
    with importlib.import_module("PIL.Image").open(path) as image:
        return numpy.stack(
            [numpy.asarray(frame, "float32") for frame in frames.Iterator(image)]
        ).squeeze()


def _from_riff(path: Path) -> Any:
    if path.read_bytes()[8:12] != b"WAVE":
        return _from_image(path)
    rate, samples = importlib.import_module("scipy.io.wavfile").read(path)
    return {"rate": rate, "samples": samples.astype("float32")}


def _from_hdf5(path: Path) -> Any:
    datasets = {}

    def visit(name: str, part: Any) -> None:
        if hasattr(part, "shape"):
            datasets[name] = part[()]

    with importlib.import_module("h5py").File(path, "r") as file:
        file.visititems(visit)
    return datasets


def _from_sqlite(path: Path) -> Any:
    """Return its statements as a text, in which each column of a table is a column of values."""
    with closing(importlib.import_module("sqlite3").connect(path)) as database:
        return io.StringIO("\n".join(database.iterdump()))


def _from_onnx(path: Path) -> Any:
    onnx = importlib.import_module("onnx")
    graph = onnx.load(path, format="protobuf").graph
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    return {"operators": [node.op_type for node in graph.node], "weights": weights}


def _from_tensorboard(path: Path) -> Any:
    """Return the scalars by their tags, and the sum of squares of each histogram."""
    try:
        events = importlib.import_module("tensorboard.compat.proto.event_pb2")
    except ImportError:
        events = importlib.import_module("tensorboardX.proto.event_pb2")
    numbers_by_tag: dict[str, list[float]] = {}
    with path.open("rb") as file:
        while header := file.read(12):  # It has the length of an event, and a checksum of that.
            event = events.Event.FromString(file.read(struct.unpack("<Q4x", header)[0]))
            file.read(4)
            for value in event.summary.value:
                numbers = {
                    "simple_value": [value.simple_value],
                    "tensor": [*value.tensor.float_val, *value.tensor.double_val],
                    "histo": [value.histo.sum_squares],
                }.get(value.WhichOneof("value"), [])
                if numbers:
                    numbers_by_tag.setdefault(value.tag, []).extend(numbers)
    return numbers_by_tag


_BY_MARK: dict[tuple[bytes, ...], Callable[[Path], Any]] = {
    (b"\x93NUMPY",): lambda path: importlib.import_module("numpy").load(path, allow_pickle=True),
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _from_pickle,
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*"): _from_image,
    (b"RIFF",): _from_riff,
    (b"PAR1",): lambda path: (
        importlib.import_module("pyarrow.parquet").read_table(path).to_pydict()
    ),
    (b"\x89HDF",): _from_hdf5,
    (b"SQLite format 3",): _from_sqlite,
    tuple(bytes([8, version]) + b"\x12\x07pytorch" for version in range(3, 16)): _from_onnx,
}
