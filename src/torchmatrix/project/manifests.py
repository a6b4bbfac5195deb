"""What a pyproject.toml says of the project itself."""

from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import at, read_toml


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
