"""Runs TorchBench's install.py, in the current folder, without the libraries that a build lacks.

Even with --torch it asks for the version of torchaudio before and after each model.
"""

import importlib
import runpy
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    with suppress(ImportError, AttributeError):  # a ref of the user's choice may have no such list
        required = importlib.import_module("utils").TORCH_DEPS
        required[:] = [name for name in required if find_spec(name)]
    runpy.run_path("install.py", run_name="__main__")
