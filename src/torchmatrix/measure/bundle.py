"""The folder that every worker gets a copy of: the harness, and snapshots of the user's files.

It is made once, so an edit in mid-run changes nothing.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.model.names import digest
from torchmatrix.model.protocol import SAMPLER
from torchmatrix.project.checkout import Checkout
from torchmatrix.project.files import files_digest
from torchmatrix.project.snapshot import own_files, write_notebook, write_snapshot
from torchmatrix.system.paths import asset

_IGNORED = shutil.ignore_patterns("__pycache__", ".git")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    codes: dict[str, str | None]  # by workload, a digest of its own files
    notes: tuple[str, ...]  # These describe what the workers do not see.


def write_bundle(
    folder: Path,
    workloads: Sequence[Workload] = (),
    models: Mapping[str, Path] | None = None,
    mounts: Sequence[Path] = (),
    writable: Sequence[Path] = (),
) -> Bundle:
    shutil.copytree(asset("harness"), folder / "torchmatrix_harness", ignore=_IGNORED)
    codes: dict[str, str | None] = {}
    notes = []
    for workload in workloads:
        name = snapshot_of(workload)
        codes[workload.name] = None
        if name and workload.hub_model and models:
            model = folder / name / "model"
            shutil.copytree(models[workload.hub_model], model, ignore=_IGNORED, dirs_exist_ok=True)
            codes[workload.name] = _model_digest(model)
        elif name and workload.root and workload.folder:
            if not (folder / name).exists():
                sharing = [peer for peer in workloads if peer.root == workload.root]
                notes.append(
                    write_snapshot(folder / name, workload.root, sharing, mounts, writable)
                )
            write_notebook(folder / name, workload)
            codes[workload.name] = files_digest(own_files(workload), workload.folder)
    return Bundle(folder, codes, tuple(filter(None, notes)))


def add_sampler(folder: Path) -> None:
    """Link py-spy into the bundle.

    py-spy reads a process from outside, so that one program serves every build's Python.
    """
    with suppress(PackageNotFoundError):  # The packed GPU checks do without it.
        [program] = (file for file in files(SAMPLER) or () if file.name == SAMPLER)
        (folder / SAMPLER).symlink_to(program.locate())  # A container gets the file itself.


def write_earlier_bundle(
    folder: Path, bundle: Bundle, workloads: Sequence[Workload], checkout: Checkout
) -> None:
    """Write a copy of the bundle, with the user's tracked files as they were at a git ref."""
    shutil.copytree(bundle.folder, folder, symlinks=True, dirs_exist_ok=True)
    for root, name in {(owner.root, snapshot_of(owner)) for owner in workloads}:
        if root and name:
            sharing = [peer for peer in workloads if peer.root == root]
            checkout.revert(folder / name, root, sharing)
            for workload in sharing:
                write_notebook(folder / name, workload)


def _model_digest(model: Path) -> str:
    """Return a digest of the model's folder, taken file by file.

    The files are listed here because the hub's own records are in a folder marked as a cache.
    """
    return files_digest([path for path in model.rglob("*") if path.is_file()], model.parent)


def snapshot_of(workload: Workload) -> str | None:
    source = workload.root or workload.hub_model
    return f"workloads/{digest(str(source))}" if source else None
