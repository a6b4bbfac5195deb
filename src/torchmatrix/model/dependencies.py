"""The packages that a project or a workload needs beside torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.model.build import Tree


@dataclass(frozen=True)
class Dependency:
    name: str  # normalised; empty for a bare path or URL
    text: str  # as pip takes it. With a `path` or `tree`, only its extras and marker.
    origin: str  # file:line
    path: Path | None = None  # a folder or an archive on this host
    is_editable: bool = False
    tree: Tree | None = None  # a repository that only this host can reach
    subdirectory: str = ""  # of that tree
    is_constraint: bool = False  # it pins a version, and asks for nothing
    is_conda: bool = False  # so it may be no Python package
    is_the_projects: bool = False  # as against one that a workload lists


@dataclass(frozen=True)
class Dependencies:
    """Empty fields are those that the files do not speak of."""

    packages: tuple[Dependency, ...] = ()
    options: tuple[str, ...] = ()  # lines for pip, such as an index
    files: tuple[str, ...] = ()  # the names of those that were read
    python: str = ""  # a version specifier
    torch: str = ""  # the version that they pin
    libraries: tuple[str, ...] = ()  # domain libraries, which come with the build
    importable: tuple[Path, ...] = ()  # the user's own packages, which are run in place
    let_go: tuple[str, ...] = ()  # the pins of torch and its companions
    not_python: tuple[str, ...] = ()  # conda's packages that are left out
    notes: tuple[str, ...] = ()  # of whatever else is not installed as they ask
    # Nobody asked for the project's: a workload that ran without them must still run.
    is_optional: bool = False

    @property
    def asked_for(self) -> list[Dependency]:
        """Each once: pip refuses two copies of one folder, which two files may both name."""
        found: dict[object, Dependency] = {}
        for package in self.packages:
            if not package.is_constraint:
                place = package.path, package.tree, package.subdirectory
                found.setdefault((place, package.text), package)
        return list(found.values())

    def __add__(self, other: "Dependencies") -> "Dependencies":
        joined: dict[str, Any] = {}
        for name, ours in vars(self).items():
            theirs = getattr(other, name)
            is_list = isinstance(ours, tuple)
            joined[name] = tuple(dict.fromkeys(ours + theirs)) if is_list else ours or theirs
        return Dependencies(**joined)
