"""The released code, taken from git, so that tests can ask it what it accepted and stored."""

import io
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from support.cli import ROOT

COMMITS = ("b7eeffa", "3913a5f", "f8cc899")


@dataclass
class Release:
    commit: str
    folder: Path

    def python(self, *args, status=0):
        env = {**os.environ, "PYTHONPATH": str(self.folder / "src")}
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def torchmatrix(self, *args, status=0):
        return self.python("-m", "torchmatrix", *args, status=status)


def unpack_release(commit, folder):
    """None where there is no git history, as in a shallow clone or an sdist."""
    done = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if done.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    release = Release(commit, folder)
    assert str(folder) in release.python("-c", "import torchmatrix; print(torchmatrix.__file__)")
    return release


def losses(new, old, path=""):
    """Where `new` lacks or has changed something of `old`. It may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}.{key}" for key in old if key not in new]
        kept = [key for key in old if key in new]
        return missing + [at for key in kept for at in losses(new[key], old[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [at for i, item in enumerate(old) for at in losses(new[i], item, f"{path}[{i}]")]
    if isinstance(old, float) and isinstance(new, float):
        # Another machine's math library may round the last digit of a logarithm otherwise.
        return [] if abs(new - old) <= 1e-9 * abs(old) else [path]
    return [] if new == old else [path]
