"""Finds a workload's project, the folder that workers get, and the one that they start in."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

from torchmatrix.model.case import Workload
from torchmatrix.model.errors import InputError
from torchmatrix.project.code import import_folders
from torchmatrix.project.console_scripts import console_scripts
from torchmatrix.project.files import entries_of
from torchmatrix.project.lines import absolute
from torchmatrix.project.manifests import pin_files
from torchmatrix.project.script_header import is_its_own_project
from torchmatrix.system.secrets import remember_env_files

# This is the matrix file's "project". None means that the project is searched for.
Chosen = Path | Literal["none"] | None
_LESSER_MARKS = (
    "pylock.toml",
    "pixi.toml",
    "requirements.txt",
    "environment.yml",
    "environment.yaml",
    "setup.py",
)


def find_project(folder: Path, named_from: Path) -> Path | None:
    """Return the nearest folder at or above `folder` with a pyproject.toml.

    Failing that, lesser marks such as a requirements.txt count, but only up to the top of the
    repository or the folder in which we were run.
    """
    upwards = [folder, *folder.parents]
    tops = [
        ancestor for ancestor in upwards if ancestor == named_from or (ancestor / ".git").exists()
    ]
    nearby = upwards[: upwards.index(tops[-1]) + 1] if tops else [folder]
    for number, candidate in enumerate(upwards):
        if (manifest := candidate / "pyproject.toml").is_file():
            if b'name = "torchmatrix"' not in manifest.read_bytes():
                return candidate
            # A workload that is tried out in torchmatrix's own checkout needs none of its packages.
            nearby = nearby[:number]
            break
    for candidate in nearby:
        if any((candidate / name).is_file() for name in _LESSER_MARKS):
            return candidate
    return next((nearby_folder for nearby_folder in nearby if pin_files(nearby_folder)), None)


def placed(workload: Workload, chosen: Chosen) -> Workload:
    if workload.folder is None or workload.named_from is None:
        return workload
    folder, named_from = (
        Path(os.path.normpath(path)) for path in (workload.folder, workload.named_from)
    )
    project = chosen if isinstance(chosen, Path) else None
    if chosen is None:
        project = find_project(folder, named_from)
    if project and not folder.is_relative_to(project):
        raise InputError(f"{workload.name} is outside the project", 'change "project", or move it')
    root = project or (chosen is None and _repository_of(folder)) or folder
    if workload.file and is_its_own_project(workload.file, project):
        workload = replace(workload, listed_in=(absolute(workload.file),))
    if root.is_relative_to(named_from) and _names_a_file(workload, named_from):
        root = named_from
    is_command_line = workload.kind.is_typed_command
    start, beside = named_from if named_from.is_relative_to(root) else folder, folder
    if not is_command_line and _share_a_name(start, beside):
        start, beside = beside, start
    workload = replace(
        workload,
        project=project,
        needs_project=is_command_line or isinstance(chosen, Path),
        root=root,
        start=start,
        beside=beside if beside != start else None,
    )
    remember_env_files(root)
    return _from_start(workload, start)


def _repository_of(folder: Path) -> Path | None:
    """Code that lists no dependencies may still import from the rest of its repository."""
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if top is None or Path.home().is_relative_to(top) or (top / "pyproject.toml").exists():
        # There is no repository, or it is the user's dotfiles or torchmatrix's own checkout.
        return None
    return top


def _share_a_name(first: Path, second: Path) -> bool:
    """Return whether both folders have a file or folder that one relative path could mean.

    Python modules do not count, since they are found by imports.
    """
    names = [{path.name for path in entries_of(folder)} for folder in (first, second)]
    return any(not name.endswith(".py") for name in names[0] & names[1])


def _names_a_file(workload: Workload, folder: Path) -> bool:
    """Return whether an argument of the script is a path that is relative to `folder`."""
    words = shlex.split(workload.arguments.get("command", ""))[1:]
    values = [word.rpartition("=")[2] for word in words]
    return any(value and value[0] != "/" and os.access(folder / value, os.F_OK) for value in values)


def _from_start(workload: Workload, start: Path) -> Workload:
    """Return the workload with its file named as the user would name it from `start`."""
    words = shlex.split(workload.arguments.get("command", ""))
    if words[:1] == ["-m"]:
        return replace(workload, file=_module_file(words[1], start, workload.project))
    if (name := workload.arguments.get("console_script")) and workload.project:
        module = console_scripts(workload.project).get(name, "").partition(":")[0].strip()
        return replace(workload, file=_module_file(module, start, workload.project))
    if workload.file is None or workload.kind.is_server:
        return workload
    path = f"./{os.path.relpath(workload.file, start)}"
    if workload.kind.is_run_by_pytest:
        return replace(workload, arguments={"path": path, **workload.arguments})
    if workload.folder == workload.named_from:
        return workload
    if workload.kind.is_script:
        words[0] = path
    elif workload.kind.is_whole_process:
        words[1] = path
    else:
        return workload
    return replace(workload, arguments={**workload.arguments, "command": shlex.join(words)})


def _module_file(module: str, start: Path, project: Path | None) -> Path | None:
    """Return the file of a module, or None for a module that comes from a requirement."""
    if not module:
        return None
    for folder in (start, *(import_folders(project) if project else ())):
        base = folder.joinpath(*module.split("."))
        for path in (base / "__main__.py", base.with_suffix(".py"), base / "__init__.py"):
            if path.is_file():
                return path
    return None
