"""What a build really is. A tree may leave parts of torch out, so each part is optional."""

from __future__ import annotations

import importlib
import os
import platform
import re
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Callable

import torch

from ..cases.prepare import EXTENSION, Preparer
from ..protocol import Fingerprint, Probe
from . import libraries, machine
from .cuda import with_cuda
from .inventory import conda_metadata_folders

_NOTABLE = re.compile(r"lib(mkl|.*blas|blis|.*omp|.*malloc|dnnl|cudnn|cudart|nvpl|stdc\+\+)")
_TUNING = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|ONEDNN|DNNL|ATEN|(TC|MI)?MALLOC)_\w+|GLIBC_TUNABLES|THP_MEM_\w+"
    r"|\w+_TF32_\w*OVERRIDE|CUDA_LAUNCH_BLOCKING|CUBLAS_\w+|TORCH_CUDNN_\w+|PYTORCH_\w*ALLOC_CONF"
)


def fingerprint(request: Probe) -> Fingerprint:
    environment = {name: text for name, text in os.environ.items() if _TUNING.fullmatch(name)}
    config = _optional(lambda: torch.__config__.show()) or ""
    commit = _optional(lambda: torch.version.git_version) or ""
    onednn = re.search(r"(?:MKL-DNN|oneDNN) v?([\d.]+)", config)
    kernels, extension = _convolve(request.extension)
    domain_libraries, library_errors = _domain_libraries(request.libraries)
    wheels = _wheels()
    described = Fingerprint(
        torch=str(torch.__version__),
        python=platform.python_version(),
        commit=commit if re.fullmatch(r"[0-9a-f]{40}", commit) else None,
        blas=_blas(config),
        blas_threading=_optional(lambda: libraries.openblas_threading(torch._C.__file__)),
        openmp=tuple(libraries.openmp()),
        allocator=libraries.allocator(),
        affinity=machine.CORES,
        environment=dict(sorted(environment.items())),
        onednn=onednn[1] if onednn else None,
        onednn_kernels=tuple(kernels),
        extension=extension,
        isa=_optional(lambda: torch.backends.cpu.get_cpu_capability()),
        threads=_optional(lambda: torch.get_num_threads()),
        cuda=_optional(lambda: torch.version.cuda),
        config=config,
        loaded=tuple(path.name for path in libraries.loaded() if _NOTABLE.match(path.name)),
        packages=_packages(),
        wheels=tuple(wheels),
        direct=tuple(name for name in wheels if _is_direct(name)),
        requires=tuple(_optional(lambda: metadata.requires("torch")) or ()),
        libraries=domain_libraries,
        library_errors=library_errors,
    )
    if _optional(lambda: torch.version.hip):
        return replace(described, gpu_problem="it is built for ROCm, and only CUDA can be timed")
    return with_cuda(described) if described.cuda else described


def _optional(ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except AttributeError:
        return None


def _blas(config: str) -> str | None:
    linked = _optional(lambda: libraries.blas_of(torch._C.__file__))
    # A static BLAS shows only in the build's own record.
    recorded = re.search(r"BLAS_INFO=(mkl|open|nvpl|accelerate)", config)
    return linked or (recorded and {"open": "openblas"}.get(recorded[1], recorded[1]))


def _convolve(extension: bool) -> tuple[list[str], str | None]:
    """Run a convolution, and return the kernels that oneDNN says it ran.

    Also return the version of Intel's extension, or None unless it has rewritten the model.
    """
    os.environ["ONEDNN_VERBOSE"] = os.environ["DNNL_VERBOSE"] = "1"
    with libraries.captured_stdout() as printed, torch.no_grad():
        model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3)).eval()
        model = Preparer({}, extension)(model)
        model(torch.ones(2, 16, 32, 32))
        torch.ones(128, 128) @ torch.ones(128, 128)
    kernels = [
        kernel for name, kernel in libraries.onednn_kernels(printed[0]) if name == "convolution"
    ]
    rewritten = extension and any(EXTENSION in type(part).__module__ for part in model.modules())
    version = metadata.version("intel-extension-for-pytorch") if rewritten else None
    return sorted(set(kernels)), version


def _packages() -> dict[str, str]:
    versions = {
        (package.metadata["Name"] or "").lower(): package.version
        for package in reversed(list(metadata.distributions()))
    }
    for path in Path(sys.base_prefix).glob("conda-meta/*.json"):
        name, version, build = path.stem.rsplit("-", 2)
        versions[f"conda:{name}"] = f"{version} {build}"
    return {name: version for name, version in sorted(versions.items()) if name and version}


def _wheels() -> list[str]:
    owned = conda_metadata_folders()
    names = {
        (package.metadata["Name"] or "").lower()
        for package in metadata.distributions()
        if Path(getattr(package, "_path", "")).name not in owned and package.version
    }
    return sorted(names - {""})


def _is_direct(name: str) -> bool:
    try:
        return metadata.distribution(name).read_text("direct_url.json") is not None
    except metadata.PackageNotFoundError:  # Its metadata folder has another name.
        return False


def _domain_libraries(names: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the version of each library that imports, and the error of each that does not."""
    versions, errors = {}, {}
    for name in names:
        try:
            versions[name] = str(importlib.import_module(name).__version__)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"
    return versions, errors
