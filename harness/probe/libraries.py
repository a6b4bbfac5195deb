"""The shared libraries that this process has really loaded."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

_OPENMP = {"libgomp": "gnu", "libiomp5": "intel", "libomp": "llvm"}
_BLAS = ("mkl", "openblas", "blis", "nvpl", "flexiblas")


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def loaded() -> list[Path]:
    if sys.platform == "darwin":
        dyld = ctypes.CDLL(None)
        dyld._dyld_get_image_name.restype = ctypes.c_char_p
        names = [
            dyld._dyld_get_image_name(index).decode() for index in range(dyld._dyld_image_count())
        ]
    else:
        names = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.M)
    return sorted(set(map(Path, names)))


def openmp() -> list[str]:
    names = [path.name for path in loaded()]
    return sorted(
        {kind for start, kind in _OPENMP.items() for name in names if name.startswith(start)}
    )


def _provider(handle: Any, name: str) -> Path | None:
    info, symbol = _SymbolInfo(), getattr(handle, name, None)
    if symbol and ctypes.CDLL(None).dladdr(symbol, ctypes.byref(info)):
        return Path(info.file.decode()).resolve()
    return None


def allocator() -> str:
    """Return the name of the allocator whose malloc is really called.

    It must be looked up, since a preload that fails only gives a warning.
    """
    match = re.match(r"lib(\w+?malloc)", (_provider(ctypes.CDLL(None), "malloc") or Path()).name)
    return match[1] if match else "glibc" if sys.platform == "linux" else "system"


def openblas_threading(extension: str) -> str | None:
    ask = getattr(ctypes.CDLL(extension), "openblas_get_parallel", None)
    return ("none", "pthreads", "openmp")[ask()] if ask else None


@contextmanager
def captured_stdout() -> Iterator[list[str]]:
    """Capture what libraries print from C. The list holds it once the block has ended."""
    printed: list[str] = []
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), 1)
        try:
            yield printed
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(2, 1)
        file.seek(0)
        printed.append(file.read(1 << 24))


def onednn_kernels(verbose_output: str) -> list[tuple[str, str]]:
    """Return each primitive in oneDNN's verbose output, with its implementation.

    The fields before `exec` vary by version.
    """
    return re.findall(r",exec,cpu,(\w+),([^,]+)", verbose_output)


def blas_of(extension: str) -> str | None:
    """Return the name of the BLAS whose sgemm an extension module gets.

    numpy loads a BLAS too, so the names of the loaded libraries alone would mislead.
    """
    for handle in (ctypes.CDLL(None), ctypes.CDLL(extension)):
        if path := _provider(handle, "sgemm_"):
            if "Accelerate.framework" in path.parts:
                return "accelerate"
            # Debian tells its libblas.so.3 apart by their folder.
            name = (path.parent.name if path.name.startswith("libblas.") else path.name).lower()
            return next((kind for kind in _BLAS if kind in name), None)
    return None
