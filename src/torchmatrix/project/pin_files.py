"""Finds a project's pins where its usual files have none: in a folder, or in a Dockerfile."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError
from torchmatrix.project.manifests import is_dockerfile, pin_files

_FOR_DEVELOPERS = re.compile(r"(?<![a-z])(dev|tests?|docs?|lint|ci|build)(?![a-z])")


def pins_torch(found: Dependencies) -> bool:
    packages = (each for each in (*found.packages, *found.with_torch) if each.name == "torch")
    return any(each.specifier.startswith("==") or each.is_direct for each in packages)


def further_lists(
    project: Path, usual: Dependencies, read: Callable[[Path], Dependencies]
) -> dict[Path, Dependencies]:
    """Return the files that could be meant to complete `usual`, which is what the project lists."""
    if pins_torch(usual) or any(each.role == "pin" for each in usual.packages):
        return {}
    found = {}
    for path in pin_files(project):
        if path not in usual.files:
            with suppress(InputError):  # If such a file has changed, an upgrade says so.
                found[path] = read(path)
    for_users = {x: each for x, each in found.items() if not _FOR_DEVELOPERS.search(x.stem.lower())}
    found = for_users or found
    included = {path for each in found.values() for path in each.files[1:]}
    found = {path: each for path, each in found.items() if path not in included}
    has_list = any(each.is_wanted for each in usual.packages)
    if pinning := {path: each for path, each in found.items() if pins_torch(each)}:
        found = pinning
    elif has_list or not for_users:
        return {}
    # What a Dockerfile installs is what runs in production.
    images = {path: each for path, each in found.items() if is_dockerfile(path) and each.packages}
    chosen = images or {path: each for path, each in found.items() if each.packages}
    return chosen if has_list else {path: as_the_list(path, each) for path, each in chosen.items()}


def as_the_list(path: Path, found: Dependencies) -> Dependencies:
    """Where a Dockerfile names no file, its own pip commands are the project's dependencies."""
    if not is_dockerfile(path) or len(found.files) > 1:
        return found
    return replace(found, packages=tuple(replace(x, role="requirement") for x in found.packages))
