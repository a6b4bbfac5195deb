"""The CUDA part of a fingerprint: whether the build can use the card, and with which libraries."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import torch

from ..options import tf32_allowed
from ..protocol import Fingerprint, Gpu
from . import libraries

_LIBRARY = re.compile(r"lib(cuda|cudart|cublas|cublasLt|cudnn)[.-]")


def with_cuda(fingerprint: Fingerprint) -> Fingerprint:
    fingerprint = replace(fingerprint, magma=getattr(torch.cuda, "has_magma", None))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fingerprint = replace(fingerprint, cudnn=_cudnn_version())
            if not torch.cuda.is_available():
                cause = _one_line(caught[-1].message) if caught else "no GPU is visible"
                return replace(fingerprint, gpu_problem=cause)
            _use_each_library()
        except RuntimeError as error:
            return replace(fingerprint, gpu_problem=_one_line(error))
    device = torch.cuda.get_device_properties(0)
    tf32_matmul, tf32_cudnn = tf32_allowed(torch)
    gpu = Gpu(
        name=device.name,
        memory=device.total_memory,
        capability=f"{device.major}.{device.minor}",
        driver=_driver(),
        tf32_matmul=tf32_matmul,
        tf32_cudnn=tf32_cudnn,
    )
    loaded = [path for path in libraries.loaded() if _LIBRARY.match(path.name)]
    return replace(
        fingerprint,
        gpu=gpu,
        magma=bool(torch.cuda.has_magma),  # Older releases know this only once CUDA has started.
        cuda_libraries=tuple(sorted(path.name for path in loaded)),
        foreign_libraries=tuple(sorted(path.name for path in loaded if _is_foreign(path))),
    )


def _cudnn_version() -> str | None:
    """Return the version of the cuDNN library that is loaded, or None if there is none.

    Raise RuntimeError if torch cannot work with that library.
    """
    number = torch.backends.cudnn.version()
    if not number:
        return None
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _use_each_library() -> None:
    """Run a small operation through each of the CUDA libraries.

    Each can fail alone on a card that it has no kernels for, and they load only when used.
    """
    x = torch.ones(2, 8, 8, 8, device="cuda")
    x.sum().item()
    (x @ x).sum().item()
    torch.nn.functional.conv2d(x, x).sum().item()


def _one_line(message: object) -> str:
    """Return the message's whole first line, as an error's code, such as 804, comes at its end."""
    first_line = str(message).strip().partition("\n")[0]
    return re.sub(r" \(Triggered internally at .*", "", first_line)


def _is_foreign(path: Path) -> bool:
    if path.name.startswith("libcuda."):  # The driver is always the host's.
        return False
    own = (sys.prefix, sys.base_prefix, Path(torch.__file__).parents[1])
    if any(Path(folder).resolve() in path.parents for folder in own):
        return False
    searched = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return any(Path(folder).resolve() == path.parent for folder in searched if folder)


def _driver() -> str | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, timeout=20).split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return None
