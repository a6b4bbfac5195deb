"""Any script or command, timed whole. `python` is the build's own."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ..protocol import misuse
from .steps import Parts


def setup(device: str, command: str) -> Parts:
    words = shlex.split(command)
    if words[0] in ("python", "python3"):
        words[0] = sys.executable
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    env = {**os.environ, "PATH": path, "TORCHMATRIX_DEVICE": device}
    if device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""

    def step() -> None:
        with tempfile.TemporaryFile() as errors:
            status = subprocess.call(words, env=env, stdout=subprocess.DEVNULL, stderr=errors)
            if status:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 3000))
                printed = errors.read().decode(errors="replace").replace(f"{Path.cwd()}/", "")
                raise misuse(f"the command ended with status {status}", printed.strip())

    return {"step": step, "samples": 1, "unit": "runs"}
