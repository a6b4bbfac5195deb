"""The dependencies that a script lists in its own header, as PEP 723 defines it."""

import re
from pathlib import Path

from torchmatrix.model.dependencies import Dependencies, Parts
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import parse_toml, shown
from torchmatrix.project.pyproject import Pyproject

_HEADER = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)+)# /// *$", re.M)


def has_header(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and _header_of(path) is not None


def read_header(script: Path, _project: Path, _choice: Parts) -> Dependencies:
    """The header is a pyproject.toml in small, so its `tool.uv` table counts too."""
    lines = (_header_of(script) or "").splitlines()
    try:
        table = parse_toml("\n".join(line[2:] for line in lines))
    except ValueError as error:
        raise InputError(f"{shown(script)}: its header is not valid TOML: {error}") from None
    content = {"project": {"dependencies": [], **table}, "tool": table.get("tool", {})}
    return Pyproject(script.parent, inline=(script, content)).read(Parts())


def _header_of(script: Path) -> str | None:
    found = _HEADER.search(script.read_text(encoding="utf-8-sig", errors="replace"))
    return found[1] if found else None
