"""The programs that installing a project would put on the PATH."""

import re
from contextlib import suppress
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.project.backend import CONSOLE_SCRIPT, built_metadata
from torchmatrix.project.lines import at
from torchmatrix.project.pyproject import Pyproject

_ENTRY_POINT = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)")
_SCRIPT = """#!/usr/bin/env python
import sys
from {module} import {name}

if __name__ == "__main__":
    sys.exit({function}())
"""


def console_scripts(project: Path) -> dict[str, str]:
    """Return each program's entry point, such as package.cli:main, by its name."""
    scripts: dict[str, object] = {}
    with suppress(InputError):  # A mistake in a file is reported where its dependencies are read.
        manifest = Pyproject(project)
        scripts |= at(manifest.tools, "poetry", "scripts")
        scripts |= at(manifest.content, "project", "scripts")
        setup = (project / name for name in ("setup.py", "setup.cfg"))
        if any(path.is_file() and b"console_scripts" in path.read_bytes() for path in setup):
            for line in built_metadata(project).get_all(CONSOLE_SCRIPT, []):
                name, _, entry_point = line.partition(" = ")
                scripts[name] = entry_point
    return {name: target for name, target in scripts.items() if isinstance(target, str)}


def write_console_scripts(project: Path, folder: Path) -> None:
    for name, entry_point in console_scripts(project).items():
        if (parts := _ENTRY_POINT.match(entry_point)) and re.fullmatch(r"\w[\w.-]*", name):
            module, function = parts.groups()
            text = _SCRIPT.format(module=module, name=function.split(".")[0], function=function)
            folder.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
            (folder / name).chmod(0o755)
