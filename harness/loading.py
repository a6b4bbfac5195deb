"""Enters the copy of the user's folder, and imports a workload from it."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

from .protocol import IMPORT_PATHS, Open

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.[\w.]*[ \t]+import\b", re.M)


def enter(request: Open, *, untouched: bool = False) -> None:
    """If `untouched`, nothing is there that an earlier process wrote, such as a checkpoint."""
    if not request.snapshot:
        return
    snapshot = Path(request.snapshot).absolute()
    if untouched:
        original, snapshot = snapshot, snapshot.with_name(f"{snapshot.name}_again")
        _make_alike(original, snapshot)
    os.chdir(snapshot / request.folder)
    if (snapshot / IMPORT_PATHS).exists():
        listed = json.loads((snapshot / IMPORT_PATHS).read_bytes())
        paths = [str(snapshot / path) for path in listed]
        sys.path += paths  # where an editable install would be
        # For the programs that it starts. There they come first, so none may hide torch.
        passed = [path for path in paths if not Path(path, "torch").is_dir()]
        if passed:
            earlier = filter(None, [os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join([*earlier, *passed])


def load(request: Open) -> ModuleType:
    enter(request)
    if request.module:
        return importlib.import_module(f"{__package__}.workloads.{request.module}")
    assert request.file
    path = Path(os.path.normpath(Path(request.file).absolute()))
    sys.path.insert(0, str(path.parent))
    if _RELATIVE_IMPORT.search(path.read_bytes()):
        return importlib.import_module(name_in_package(path))
    # Under its own name if that is free, so that its classes pickle and siblings find it.
    name = path.stem if path.stem not in sys.modules else f"workload_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def name_in_package(path: Path) -> str:
    """Its dotted name, which can be imported from then on."""
    top = path.parent
    while (top.parent / "__init__.py").exists():
        top = top.parent
    # A package needs no __init__.py if it is under a folder of the project's own.
    known = [folder for folder in top.parents if str(folder) in sys.path]
    has_marker = (top / "__init__.py").exists()
    base = known[0] if known and not has_marker else top.parent
    sys.path.append(str(base))
    return ".".join(path.relative_to(base).with_suffix("").parts)


def _make_alike(original: Path, copy: Path) -> None:
    """Copies only what has changed. Bytecode stays, as it would between the user's own runs."""
    copy.mkdir(exist_ok=True)
    for path in copy.iterdir():
        if path.name != "__pycache__" and not _is_alike(original / path.name, path):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    for path in original.iterdir():
        target = copy / path.name
        if path.is_dir() and not path.is_symlink():
            _make_alike(path, target)
        elif not os.path.lexists(target):
            shutil.copy2(path, target, follow_symlinks=False)


def _is_alike(original: Path, copy: Path) -> bool:
    if original.is_symlink() or copy.is_symlink():
        return original.is_symlink() and copy.is_symlink()
    if not original.is_file() or not copy.is_file():
        return original.is_dir() and copy.is_dir()
    before, now = original.stat(), copy.stat()
    return (before.st_size, before.st_mtime_ns) == (now.st_size, now.st_mtime_ns)
