"""What all the processes of a launch have printed and written so far."""

from __future__ import annotations

import gc
import hashlib
import io
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..hooks import observing, read_back, seeding
from ..isolation.protection import GIVEN
from ..protocol import Author, Files, Open, ReadFiles, ReadResults, Results, WrittenFile
from . import printing
from .saved import read_saved


@read_back.unwatched()
def with_products(
    results: Results, request: ReadResults, launch: Open, step_at: Callable[[int], int]
) -> Results:
    """Add what the launch has printed and written to this process's own results.

    In a group, only one member does that.
    """
    _flush_files()
    printing.flush()
    record = observing.record
    if not (record and request.is_reader):
        return results
    of_libraries = set(record.lines("opened"))
    return replace(
        results,
        printed=printing.printed_so_far(record, step_at, launch.params.get("figure")),
        files=tuple(
            WrittenFile(name, _digest(Path(path)), _author(name, path, of_libraries))
            for name, path in request.files.items()
            if Path(path).is_file() and os.access(path, os.R_OK)
        ),
        read_back=tuple(record.lines("read")),
        looked_for=read_back.looked_for(record),
        has_real_writes=bool(GIVEN.writable and launch.writes == "real"),
        seeds=seeding.seeds_in(record),
        stream=" ".join([results.stream, *sorted(record.lines("positions"))]),
    )


@read_back.unwatched()
def read_files(request: ReadFiles) -> Files:
    paths = {name: request.files[name] for name in request.names if name in request.files}
    return Files({name: read_saved(Path(path)) for name, path in paths.items()})


def _author(name: str, path: str, of_libraries: set[str]) -> Author:
    # TensorBoard names its file itself, but all that is in it are the program's metrics.
    is_a_librarys = os.path.realpath(path) in of_libraries and ".tfevents." not in name
    is_elsewhere = name.startswith(("/", "~"))
    is_out_of_sight = "/." in name or (is_a_librarys and path.startswith(tempfile.gettempdir()))
    if read_back.TEMPORARY_NAME.search(name) or (is_elsewhere and is_out_of_sight):
        return "scratch"
    return "library" if is_a_librarys else "program"


def _digest(path: Path) -> str:
    digest = hashlib.sha1()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _flush_files() -> None:
    """Flush all open files, as Python would on its way out."""
    for value in gc.get_objects():
        kind = type(value)
        if issubclass(kind, (io.TextIOWrapper, io.BufferedWriter)):
            with suppress(OSError, ValueError, RuntimeError):
                value.flush()
