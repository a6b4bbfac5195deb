"""The start of the packed checks: unpacks them into a temporary folder, and runs them."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(Path(__file__).parent) as pack:
        folder, version = Path(name), "{}.{}".format(*sys.version_info)
        if (packed_for := pack.read("python-version").decode()) != version:
            sys.exit(f"error: this is packed for Python {packed_for}; pack it again for {version}")
        pack.extractall(folder)
        for path in folder.glob("wheels/*.whl"):
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(folder / "packages")
        # Workers get neither variable, so PyTorch keeps its own numpy.
        env = {"PYTHONPATH": str(folder / "packages"), "TORCHMATRIX_CACHE": str(folder / "cache")}
        command = [sys.executable, str(folder / "checks/check.py"), *sys.argv[1:]]
        sys.exit(subprocess.call(command, env={**os.environ, **env}))
