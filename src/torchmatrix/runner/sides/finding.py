"""Finds the environment that the user runs today."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.build import Build
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import OLD
from torchmatrix.project.lines import absolute, shown
from torchmatrix.system.paths import with_home

_IMAGE = "image:"
_FINDS_TORCH = "import importlib.util as u, sys; sys.exit(u.find_spec('torch') is None)"


@dataclass(frozen=True)
class Environment:
    build: Build  # This build runs the environment as it is.
    described: str  # such as "the environment .venv"
    # This is how --from names the environment. It is empty for a build of the matrix file.
    argument: str = ""


def named_environment(text: str) -> Environment:
    if text.startswith(_IMAGE) and (image := text.removeprefix(_IMAGE)):
        return Environment(Build(OLD, "existing", image=image), f"the image {image}", text)
    path = absolute(with_home(text))
    python = path / "bin/python" if path.is_dir() else path
    if not (python.is_file() and os.access(python, os.X_OK)):
        raise InputError(
            f'--from: "{text}" is neither a version nor an environment with a bin/python',
            "give torch's version, PACKAGE==VERSION, an environment's folder, or image:NAME",
        )
    build = Build(OLD, "existing", python=str(python))
    return Environment(build, f"the environment {shown(path)}", os.path.relpath(path))


def usual_environment(project: Path | None) -> Environment | None:
    """Return the first environment that has torch: the active one, or else the project's own."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    in_project = [(project or Path.cwd()) / name for name in (".venv", "venv")]
    for folder in (*map(Path, filter(None, active)), *in_project):
        python = folder / "bin/python"
        if python.is_file() and not subprocess.run([python, "-I", "-c", _FINDS_TORCH]).returncode:
            return named_environment(str(folder))
    return None
