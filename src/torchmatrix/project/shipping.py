"""The files of a project that may go into an image."""

import os
import subprocess
from pathlib import Path

from docker.utils.build import exclude_paths

from torchmatrix.model.errors import MachineError
from torchmatrix.project.files import files_in
from torchmatrix.system.env_files import is_env_file
from torchmatrix.system.scratch import scratch


def files_to_ship(root: Path) -> list[Path]:
    """Leave out `.env` files, what git or Docker ignores, and links out of the project."""
    paths = [path for path in files_in(root) if not _holds_variables(path.relative_to(root))]
    real_root = root.resolve()
    targets = {path: path.resolve() for path in paths if path.resolve().is_relative_to(real_root)}
    names = {path: str(target.relative_to(real_root)) for path, target in targets.items()}
    own_names = {path: str(path.relative_to(root)) for path in names}
    ignored = _ignored_by_git(root, {*names.values(), *own_names.values()})
    allowed = exclude_paths(str(root), _docker_patterns(root))
    return [
        path
        for path, name in names.items()
        if name in allowed and ignored.isdisjoint((name, own_names[path]))
        if not _holds_variables(Path(name))
    ]


def remove_env_files(folder: Path) -> None:
    for path in files_in(folder):
        if _holds_variables(path.relative_to(folder)):
            path.unlink()


def _holds_variables(path: Path) -> bool:
    return any(map(is_env_file, path.parts))


def _docker_patterns(root: Path) -> list[str]:
    file = root / ".dockerignore"
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def _ignored_by_git(root: Path, names: set[str]) -> set[str]:
    """A .gitignore counts also where the project is in no repository."""
    try:
        with scratch() as empty:
            git = ["git", "-C", str(root)]
            if subprocess.run([*git, "rev-parse"], capture_output=True).returncode:
                subprocess.run(["git", "init", "--quiet", "--bare", empty], check=True)
                git += [f"--git-dir={empty}", "--work-tree=."]
            listing = [*git, "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
            printed = subprocess.run([*listing, "--directory"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise MachineError("export needs git, to tell what is ignored", "install it") from None
    ignored = {Path(name) for name in os.fsdecode(printed.stdout).split("\0") if name}
    return {name for name in names if not ignored.isdisjoint((Path(name), *Path(name).parents))}
