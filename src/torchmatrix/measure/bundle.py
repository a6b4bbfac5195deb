"""The folder that every worker starts in: a snapshot, safe from an edit in mid-run."""

import ast
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.model.errors import InputError
from torchmatrix.model.names import digest
from torchmatrix.system.paths import asset, file_digest

NAMED_BYTES = 2 << 30  # a larger file or folder goes along only if `files` lists it
_DIGESTED_BYTES = 16 << 20
_IGNORED = shutil.ignore_patterns("__pycache__", ".git")


def write_bundle(
    bundle: Path, workloads: Iterable[Workload] = (), models: Mapping[str, Path] | None = None
) -> None:
    shutil.copytree(asset("harness"), bundle / "torchmatrix_harness", ignore=_IGNORED)
    for workload in workloads:
        folder = bundle_folder(workload)
        if folder is None:
            continue
        (bundle / folder).mkdir(parents=True, exist_ok=True)
        if workload.hub_model and models:
            _copy(models[workload.hub_model], bundle / folder / "model")
        for path in own_files(workload):
            root = os.path.normpath(workload.folder or "")
            _copy(path, bundle / folder / Path(os.path.normpath(path)).relative_to(root))


def own_files(workload: Workload) -> list[Path]:
    """The user's files and folders that a worker needs."""
    if workload.folder is None:
        return []
    return [*_code_and_data(workload, Path(os.path.normpath(workload.folder))), *workload.files]


def code_digest(bundle: Path, workload: Workload) -> str | None:
    """Changes when the user's own files do. A large file is known by its size."""
    folder = bundle_folder(workload)
    if folder is None:
        return None
    files = sorted(path for path in (bundle / folder).rglob("*") if path.is_file())
    contents: dict[str, str | bool] = {}
    sizes = []
    for path in files:
        if "__pycache__" in path.parts:
            continue
        sizes.append(path.stat().st_size)
        name = str(path.relative_to(bundle / folder))
        contents[name] = True if sizes[-1] > _DIGESTED_BYTES else file_digest(path)
    return digest(contents, sizes)


def bundle_folder(workload: Workload) -> str | None:
    if not (workload.folder or workload.hub_model):
        return None
    return f"workloads/{digest(workload.name, str(workload.file))}"


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=_IGNORED, dirs_exist_ok=True)
        elif not target.exists():
            shutil.copy(source, target)
    except OSError as error:
        raise InputError(f"cannot copy the workload's file {source.name}: {error}") from None


def _code_and_data(workload: Workload, root: Path) -> set[Path]:
    """The file, the modules beside it that it imports, and the files that their text names."""
    if workload.file is None:
        return set()
    found, waiting = {workload.file}, [workload.file]
    while waiting:
        for path in _mentioned(waiting.pop(), workload.file.parent):
            if path not in found and Path(os.path.normpath(path)).is_relative_to(root):
                found.add(path)
                if path.is_dir():
                    waiting += path.rglob("*.py")
                elif path.suffix == ".py":
                    waiting.append(path)
    return found


def _mentioned(file: Path, folder: Path) -> list[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return list(folder.glob("*.py"))
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    inside = [n for n in names if 0 < len(n) < 200 and n.isprintable() and n.isascii()]
    inside = [n for n in inside if n.strip("./") and n[0] != "/" and ".." not in n]
    paths = [folder / spelling for name in inside for spelling in (name, f"{name}.py")]
    return [path for path in paths if path.exists() and _is_small(path)]


def _is_small(path: Path) -> bool:
    total = 0
    for count, file in enumerate(path.rglob("*") if path.is_dir() else [path]):
        total += file.stat().st_size if file.is_file() else 0
        if total > NAMED_BYTES or count > 20_000:
            return False
    return True
