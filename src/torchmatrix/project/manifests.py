"""Which files list a project's dependencies, and what its pyproject.toml says of itself."""

import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import ARCHIVES, at, read_toml

UNREADABLE = re.compile(r"Pipfile(\.lock)?|conda-lock\.ya?ml|conda-[\w-]+\.lock|.+\.py\.lock")
_READABLE = re.compile(
    r"(uv|poetry|pdm)\.lock|(pyproject|pixi|pylock(\..+)?)\.toml|setup\.(py|cfg)"
    r"|environment[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*\.in|requirements/[^/]+\.in"
)
_LIST = re.compile(r"(.*/)?([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.txt")
_DOCKERFILE = re.compile(r"(Docker|Container)file([.-].+)?|.+\.[Dd]ockerfile")
_OTHER_PURPOSES = re.compile(r"\..*|docs?|examples?|tests?|benchmarks?|third.party|node_modules")
_SUFFIXES = (".txt", ".in", ".toml", ".yml", ".yaml", ".lock")
_PACKAGES_NAMED_LIKE_FILES = ("ruamel.yaml", "flufl.lock")
_STANDS_ALONE = (".git", "pyproject.toml", "pyvenv.cfg", "conda-meta", ".torchmatrix-export")
_MOST_ENTRIES = 100
READ_WITH_ANOTHER = ("pixi.lock", ".python-version")


def is_dependency_file(path: Path, project: Path) -> bool:
    name = str(path.relative_to(project)) if path.is_relative_to(project) else ""
    return name in READ_WITH_ANOTHER or bool(
        _READABLE.fullmatch(name) or UNREADABLE.fullmatch(name) or _may_pin(name, project)
    )


def is_dockerfile(path: Path) -> bool:
    return bool(_DOCKERFILE.fullmatch(path.name)) and path.suffix != ".dockerignore"


def pin_files(project: Path) -> list[Path]:
    """Return the project's Dockerfiles and lists of requirements, down to two folders deep."""
    folders = [project]
    for folder in folders:
        if len(folder.parts) < len(project.parts) + 2:
            folders += [
                entry for entry in _entries(folder) if entry.is_dir() and _serves_the_project(entry)
            ]
    paths = (path for folder in folders for path in _entries(folder))
    return [
        path
        for path in paths
        if _may_pin(str(path.relative_to(project)), project) and path.is_file()
    ]


def _may_pin(name: str, project: Path) -> bool:
    path = Path(name)
    if not (_LIST.fullmatch(name) or is_dockerfile(path)) or len(path.parts) > 3:
        return False
    return all(_serves_the_project(project / folder) for folder in path.parents[:-1])


def _serves_the_project(folder: Path) -> bool:
    """A folder with code of its own lists what that code needs, and one of data lists nothing."""
    entries = _entries(folder)
    if _OTHER_PURPOSES.fullmatch(folder.name) or any(
        entry.name in _STANDS_ALONE for entry in entries
    ):
        return False
    is_for_lists = folder.name in ("requirements", "docker")
    return len(entries) <= _MOST_ENTRIES and (
        is_for_lists or not any(path.suffix in (".py", ".ipynb") for path in entries)
    )


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(islice(folder.iterdir(), _MOST_ENTRIES * 10))
    except OSError:
        return []


def names_a_file(entry: str, path: Path) -> bool:
    """Return whether an entry names a file of requirements, rather than a package.

    `path` is where that file would be. A missing file with a usual suffix still counts as one, or a
    typing mistake in its name would install a stranger's package.
    """
    if entry.endswith(ARCHIVES) or re.search(r"://|[<>=;]", entry):
        return False
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return True
    return entry.endswith(_SUFFIXES) and entry.lower() not in _PACKAGES_NAMED_LIKE_FILES


@dataclass(frozen=True)
class DeclaredProject:
    name: str = ""
    version: str = ""
    code_folders: tuple[str, ...] = ()  # The build backend takes packages from these folders.


def declared(path: Path) -> DeclaredProject:
    """Return what a pyproject.toml says of its project, or nothing if it cannot be read.

    A mistake in the file is reported where its dependencies are read.
    """
    try:
        content = read_toml(path)
    except (InputError, OSError):
        return DeclaredProject()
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
    return DeclaredProject(
        name=about.get("name", ""),
        version=about.get("version", ""),
        code_folders=tuple(filter(None, folders)),
    )
