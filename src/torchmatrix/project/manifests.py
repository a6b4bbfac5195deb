"""Which files list a project's dependencies, and what its pyproject.toml says of itself."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import ARCHIVES, at, read_toml

UNREADABLE = re.compile(r"Pipfile(\.lock)?|conda-lock\.ya?ml|conda-[\w-]+\.lock")
_READABLE = re.compile(
    r"(uv|poetry|pdm)\.lock|(pyproject|pixi|pylock(\..+)?)\.toml|setup\.(py|cfg)"
    r"|environment[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*\.(txt|in)"
    r"|requirements/[^/]+\.(txt|in)"
)
_SUFFIXES = (".txt", ".in", ".toml", ".yml", ".yaml", ".lock")
_PACKAGES_NAMED_LIKE_FILES = ("ruamel.yaml", "flufl.lock")
READ_WITH_ANOTHER = ("pixi.lock", ".python-version")


def is_dependency_file(path: Path, project: Path) -> bool:
    name = str(path.relative_to(project)) if path.is_relative_to(project) else ""
    return name in READ_WITH_ANOTHER or bool(
        _READABLE.fullmatch(name) or UNREADABLE.fullmatch(name)
    )


def names_a_file(entry: str, path: Path) -> bool:
    """Tells a file of requirements from a package. `path` is where that file would be.

    A missing file with a usual suffix still counts as one, or a typing mistake in its name would
    install a stranger's package.
    """
    if entry.endswith(ARCHIVES) or re.search(r"://|[<>=;]", entry):
        return False
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return True
    return entry.endswith(_SUFFIXES) and entry.lower() not in _PACKAGES_NAMED_LIKE_FILES


@dataclass(frozen=True)
class Declared:
    name: str = ""
    version: str = ""
    code_folders: tuple[str, ...] = ()  # that its build backend takes packages from


def declared(path: Path) -> Declared:
    """A mistake in the file is reported where its dependencies are read."""
    try:
        content = read_toml(path)
    except (InputError, OSError):
        return Declared()
    poetry = at(content, "tool", "poetry")
    about = {**poetry, **at(content, "project")}
    setuptools = at(content, "tool", "setuptools")
    hatch = at(content, "tool", "hatch", "build", "targets", "wheel")
    folders = [
        *at(setuptools, "packages", "find").get("where", ()),
        at(setuptools, "package-dir").get(""),
        *(str(Path(package).parent) for package in hatch.get("packages", ())),
        *(package.get("from") for package in poetry.get("packages", ())),
    ]
    return Declared(
        name=about.get("name", ""),
        version=about.get("version", ""),
        code_folders=tuple(filter(None, folders)),
    )
