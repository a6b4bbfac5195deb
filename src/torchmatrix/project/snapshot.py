"""The copy of a project that workers run in."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.model.names import first_few
from torchmatrix.model.protocol import IMPORT_PATHS, PROGRAMS
from torchmatrix.project.code import import_folders, reach_of, speaks_of_git
from torchmatrix.project.console_scripts import write_console_scripts
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.project.files import ROOM, Selection, copy_tree
from torchmatrix.project.history import copy_history
from torchmatrix.project.manifests import declared
from torchmatrix.project.notebooks import script_of

_MOST_NAMED = 5


@dataclass(frozen=True)
class SnapshotContents:
    paths: list[Path]
    note: str | None  # This tells the user what is left out.


def place_in_snapshot(path: Path, root: Path) -> str:
    """Return where a path lies in the snapshot, relative to the snapshot's folder.

    The root lies two levels down, so that a mount at ../data or ../../data can be linked in its
    place.
    """
    return os.path.normpath(Path("_", root.name or "_", os.path.relpath(path, root)))


def own_files(workload: Workload) -> list[Path]:
    """Return the files that a workload imports, names or lists. These are never left out."""
    return [*reach_of(workload).paths, *(Path(os.path.normpath(path)) for path in workload.files)]


def contents_of(
    root: Path, workloads: Sequence[Workload], mounts: Sequence[Path]
) -> SnapshotContents:
    needed = [path for workload in workloads for path in own_files(workload)]
    needed = [path for path in needed if not _is_under(path, mounts) or _is_under(root, mounts)]
    if Path.home().is_relative_to(root):
        note = "The workload is in your home folder, so it sees only the files that its code names."
        return SnapshotContents(needed, note)
    selection = Selection()
    selection.add_from(root, apart=mounts)
    names = [
        os.path.relpath(path, root) for path in selection.left_out if not _is_under(path, needed)
    ]
    note = (
        f"The workload does not see {first_few(names, _MOST_NAMED)}: each build gets a copy "
        f"of its folder, of up to {ROOM.bytes / 1e6:.0f} MB and {ROOM.files:,} files. "
        '--mount PATH, or "mounts" in the matrix file, gives more without a copy.'
    )
    return SnapshotContents([*selection.taken, *needed], note if names else None)


def write_snapshot(
    snapshot: Path,
    root: Path,
    workloads: Sequence[Workload],
    mounts: Sequence[Path],
    writable: Sequence[Path],
) -> str | None:
    """Write the snapshot for workloads that share a root.

    Return a note on what was left out, or None if nothing was.
    """
    top = snapshot / place_in_snapshot(root, root)
    top.parent.mkdir(parents=True)
    note = None
    if _is_under(root, [path for path in writable if path != Path("/")]):
        top.symlink_to(root)  # The user has made the project itself writable.
    else:
        top.mkdir()
        _link_mounts(snapshot, root, mounts)
        contents = contents_of(root, workloads, mounts)
        for path in contents.paths:
            copy_tree(path, snapshot / place_in_snapshot(path, root), links_within=root)
        if any(map(speaks_of_git, workloads)):
            copy_history(root, top)
        note = contents.note
    projects = [workload.project for workload in workloads if workload.project]
    projects += [
        path for path in dependencies_of(workloads).importable if path.is_relative_to(root)
    ]
    _make_importable(snapshot, root, list(dict.fromkeys(projects)))
    return note


def write_notebook(snapshot: Path, workload: Workload) -> None:
    """Write a notebook as a script, from the snapshot's copy, which may be that of a git ref."""
    if (name := workload.arguments.get("notebook")) and workload.file and workload.root:
        script = script_of(snapshot / place_in_snapshot(workload.file, workload.root))
        (snapshot / name).write_text(script, encoding="utf-8")


def _link_mounts(snapshot: Path, root: Path, mounts: Sequence[Path]) -> None:
    """Link the mounts into the snapshot, so that paths from the workload's folder reach them."""
    for mount in mounts:
        place = place_in_snapshot(mount, root)
        if not (place.startswith("..") or root.is_relative_to(mount) or _is_nested(mount, mounts)):
            (snapshot / place).parent.mkdir(parents=True, exist_ok=True)
            (snapshot / place).symlink_to(mount)


def _make_importable(snapshot: Path, root: Path, projects: Sequence[Path]) -> None:
    """Make the projects importable as an editable install does, so an edit rebuilds nothing."""
    folders = [
        place_in_snapshot(folder, root) for source in projects for folder in import_folders(source)
    ]
    for project in projects:
        about = declared(project / "pyproject.toml")
        if about.name:  # A package may ask importlib.metadata for its own version.
            name = "".join(char if char.isalnum() else "_" for char in about.name)
            record = snapshot / "metadata" / f"{name}-0.dist-info"
            record.mkdir(parents=True, exist_ok=True)
            text = f"Metadata-Version: 2.1\nName: {about.name}\nVersion: {about.version or 0}\n"
            (record / "METADATA").write_text(text, encoding="utf-8")
            folders.append("metadata")
        write_console_scripts(project, snapshot / PROGRAMS)
    (snapshot / IMPORT_PATHS).write_text(json.dumps(list(dict.fromkeys(folders))))


def _is_under(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _is_nested(mount: Path, mounts: Sequence[Path]) -> bool:
    return any(outer in mount.parents for outer in mounts)
