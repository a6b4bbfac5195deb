"""Files that are whole or not there, and JSON with a format number."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.run import FORMAT
from torchmatrix.store.migrations import migrated
from torchmatrix.system.paths import write_atomically

T = TypeVar("T")


def save_files(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        try:
            write_atomically(folder / name, text)
        except OSError as error:
            raise MachineError(
                f"cannot write {folder / name} ({error.strerror})", "make room, or change --out"
            ) from None


def save_json(path: Path, data: Mapping[str, Any], indent: int | None = None) -> None:
    text = json.dumps({"format": FORMAT, **data}, indent=indent)
    save_files(path.parent, {path.name: text + "\n"})


def has_keys(path: Path, *keys: str) -> bool:
    """Return whether the file is JSON with these keys and a format number.

    Another tool's file does not have them.
    """
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(data, dict) and data.keys() >= {"format", *keys}


def load_from(folder: Path, name: str, kind: type[T], which: str) -> T:
    """Load the file that makes a folder a result. `which` describes the folders that have it."""
    if not (folder / name).is_file():
        raise InputError(f"{folder} has no {name}", f"name a folder {which}")
    return load_json(folder / name, TypeAdapter(kind))


def load_json(path: Path, adapter: TypeAdapter[T]) -> T:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is cut short or is not JSON", "restore it or move it away"
        ) from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise InputError(f"{path} is not a torchmatrix result: it has no format number")
    if data["format"] > FORMAT:
        raise InputError(
            f"{path} has format {data['format']} and this version reads up to {FORMAT}",
            "upgrade torchmatrix",
        )
    try:
        data = migrated(data)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged at {where}: {first['msg']}") from None
