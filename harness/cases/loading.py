"""Enters the copy of the user's folder, and imports a workload from it."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from .. import PACKAGE
from ..protocol import IMPORT_PATHS, PROGRAMS, Open

PROGRAMS_VARIABLE = "TORCHMATRIX_PROGRAMS"  # It names the folder of the project's console scripts.
_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.[\w.]*[ \t]+import\b", re.M)


def enter(request: Open) -> None:
    if not request.snapshot:
        return
    snapshot = Path(request.snapshot).absolute()
    os.chdir(snapshot / request.folder)
    if request.beside:
        for start, beside in ((".", request.beside), ("..", f"{request.beside}/..")):
            _link_missing(Path(beside).resolve(), Path(start).resolve(), snapshot.resolve())
    if (programs := snapshot / PROGRAMS).is_dir():
        os.environ[PROGRAMS_VARIABLE] = str(programs)
    folders = [os.environ.get(PROGRAMS_VARIABLE), str(Path(sys.executable).parent)]
    os.environ["PATH"] = os.pathsep.join([*filter(None, folders), os.getenv("PATH", os.defpath)])
    if (snapshot / IMPORT_PATHS).exists():
        listed = json.loads((snapshot / IMPORT_PATHS).read_bytes())
        paths = [str(snapshot / path) for path in listed]
        sys.path += paths  # They come last, where an editable install would be.
        # The programs that it starts get them through PYTHONPATH. There they come first, so a
        # folder that would hide torch is left out.
        passed = [path for path in paths if not Path(path, "torch").is_dir()]
        if passed:
            earlier = filter(None, [os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join([*earlier, *passed])


def _link_missing(source: Path, target: Path, snapshot: Path) -> None:
    """Link the entries of `source` that `target` lacks, if `target` lies in the snapshot.

    Links are never made in the user's own folder, where a workload runs if that is writable.
    """
    if snapshot not in target.parents:
        return
    for entry in source.iterdir():
        # Python and pytest would take the folder for a part of another package.
        if entry.name not in ("__init__.py", "conftest.py", "__pycache__"):
            with suppress(FileExistsError):
                (target / entry.name).symlink_to(entry)


def load(request: Open) -> ModuleType:
    enter(request)
    if request.module:
        return importlib.import_module(f"{PACKAGE}.workloads.{request.module}")
    assert request.file
    path = Path(os.path.normpath(Path(request.file).absolute()))
    sys.path.insert(0, str(path.parent))
    if _RELATIVE_IMPORT.search(path.read_bytes()):
        return importlib.import_module(name_in_package(path))
    # The module keeps its own name if that is free, so that its classes pickle and its siblings
    # find it.
    name = path.stem if path.stem not in sys.modules else f"workload_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def name_in_package(path: Path) -> str:
    """Return the file's dotted module name, and extend sys.path so that it can be imported."""
    top = path.parent
    while (top.parent / "__init__.py").exists():
        top = top.parent
    # A package needs no __init__.py if it is under a folder of the project's own.
    known = [folder for folder in top.parents if str(folder) in sys.path]
    has_marker = (top / "__init__.py").exists()
    base = known[0] if known and not has_marker else top.parent
    sys.path.append(str(base))
    return ".".join(path.relative_to(base).with_suffix("").parts)
