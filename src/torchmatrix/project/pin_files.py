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


def pins_torch(dependencies: Dependencies) -> bool:
    packages = (
        package
        for package in (*dependencies.packages, *dependencies.with_torch)
        if package.name == "torch"
    )
    return any(package.specifier.startswith("==") or package.is_direct for package in packages)


def further_lists(
    project: Path, usual: Dependencies, read: Callable[[Path], Dependencies]
) -> dict[Path, Dependencies]:
    """Return the files that could be meant to complete `usual`, which is what the project lists."""
    if pins_torch(usual) or any(package.role == "pin" for package in usual.packages):
        return {}
    lists = {}
    for path in pin_files(project):
        if path not in usual.files:
            with suppress(InputError):  # If such a file has changed, an upgrade says so.
                lists[path] = read(path)
    for_users = {
        file: listed
        for file, listed in lists.items()
        if not _FOR_DEVELOPERS.search(file.stem.lower())
    }
    lists = for_users or lists
    included = {path for listed in lists.values() for path in listed.files[1:]}
    lists = {path: listed for path, listed in lists.items() if path not in included}
    has_list = any(package.is_wanted for package in usual.packages)
    if pinning := {path: listed for path, listed in lists.items() if pins_torch(listed)}:
        lists = pinning
    elif has_list or not for_users:
        return {}
    # What a Dockerfile installs is what runs in production.
    images = {
        path: listed for path, listed in lists.items() if is_dockerfile(path) and listed.packages
    }
    chosen = images or {path: listed for path, listed in lists.items() if listed.packages}
    return (
        chosen if has_list else {path: as_the_list(path, listed) for path, listed in chosen.items()}
    )


def as_the_list(path: Path, dependencies: Dependencies) -> Dependencies:
    """Where a Dockerfile names no file, its own pip commands are the project's dependencies."""
    if not is_dockerfile(path) or len(dependencies.files) > 1:
        return dependencies
    return replace(
        dependencies,
        packages=tuple(replace(package, role="requirement") for package in dependencies.packages),
    )
