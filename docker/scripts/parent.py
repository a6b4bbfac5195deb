"""Run by a build's Python: shows its packages to the venv given, and pins its torch there."""

import os
import re
import sys
from importlib import metadata
from pathlib import Path

HELD = ("torch", "torchvision", "torchaudio", "torchtext", "intel-extension-for-pytorch")
PROGRAM = """#!/usr/bin/env python
import sys
from {module} import {name}

if __name__ == "__main__":
    sys.exit({function}())
"""


def write_programs(overlay: Path) -> None:
    """The build's own torchrun would start the build's Python, which sees nothing of the venv."""
    for package in metadata.distributions():
        for entry in package.entry_points:
            path, parts = overlay / "bin" / entry.name, re.match(r"([\w.]+):([\w.]+)", entry.value)
            if entry.group == "console_scripts" and parts and not path.exists():
                module, function = parts.groups()
                name = function.split(".")[0]
                path.write_text(PROGRAM.format(module=module, name=name, function=function))
                path.chmod(0o755)


if __name__ == "__main__":
    overlay = Path(sys.argv[1])
    # Not the standard library: pip hides these folders while it builds a package from source.
    standard = Path(os.__file__).parent
    folders = [
        folder
        for folder in sys.path[1:]
        if Path(folder).is_dir() and Path(folder) not in (standard, standard / "lib-dynload")
    ]
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
    next(overlay.glob("lib/python*/site-packages")).joinpath("parent.pth").write_text(
        "".join(lines)
    )
    versions = {
        (found.metadata["Name"] or "").lower().replace("_", "-"): found.version
        for found in reversed(list(metadata.distributions()))
    }
    write_programs(overlay)
    if "torch" not in versions:
        sys.exit("error: this build's torch has no package metadata, so pip would install another")
    pins = [f"{name}=={versions[name]}\n" for name in HELD if name in versions]
    (overlay / "constraints.txt").write_text("".join(pins))
