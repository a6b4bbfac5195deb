"""The dependencies that a script lists in its own header, as PEP 723 defines it."""

import re
from pathlib import Path

from torchmatrix.model.dependencies import Dependencies, Parts
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import parse_toml, shown
from torchmatrix.project.manifests import declared
from torchmatrix.project.pyproject import Pyproject

_HEADER = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)+)# /// *$", re.M)
_TORCH_PIN = re.compile(r"""["']torch *==""")


def is_its_own_project(script: Path, project: Path | None) -> bool:
    """Return whether a script's own header decides what is installed.

    A package's own scripts have headers for those who run them without a checkout. Such a header
    would bring the published package in place of the user's code, so it counts only if it pins
    torch.
    """
    header = _header_of(script) if script.suffix == ".py" and script.is_file() else None
    is_in_a_package = project and declared(project / "pyproject.toml").name
    return header is not None and bool(not is_in_a_package or _TORCH_PIN.search(header))


def read_header(script: Path, _project: Path, _choice: Parts) -> Dependencies:
    """Read the header as a small pyproject.toml, so that its `tool.uv` table counts too."""
    lines = (_header_of(script) or "").splitlines()
    try:
        table = parse_toml("\n".join(line[2:] for line in lines))
    except ValueError as error:
        raise InputError(f"{shown(script)}: its header is not valid TOML: {error}") from None
    content = {"project": {"dependencies": [], **table}, "tool": table.get("tool", {})}
    return Pyproject(script.parent, inline=(script, content)).read(Parts())


def _header_of(script: Path) -> str | None:
    match = _HEADER.search(script.read_text(encoding="utf-8-sig", errors="replace"))
    return match[1] if match else None
