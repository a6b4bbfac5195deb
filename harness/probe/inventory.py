"""Lists the packages of the user's own environment, without importing any of them."""

from __future__ import annotations

import json
import platform
import re
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ..isolation import namespaces
from ..protocol import Installed, Inventory


def inventory() -> Inventory:
    of_conda = conda_metadata_folders()
    packages: dict[str, Installed] = {}
    for package in metadata.distributions():
        name = re.sub(r"[-_.]+", "-", package.metadata["Name"] or "").lower()
        if name and name not in packages:  # Python imports the first that it finds.
            is_conda = Path(getattr(package, "_path", "")).name in of_conda
            # In a conda package, that file has the path of conda's own build.
            source = {} if is_conda else json.loads(package.read_text("direct_url.json") or "{}")
            requires = tuple(package.requires or ())
            packages[name] = Installed(name, package.version, requires, source, is_conda)
    blas = [path.stem for path in Path(sys.base_prefix).glob("conda-meta/libblas-*.json")]
    return Inventory(
        python=platform.python_version(),
        packages=tuple(packages.values()),
        cuda=_cuda_of_torch(),
        has_openblas=any(name.endswith("openblas") for name in blas),
        can_isolate=namespaces.available().network,
    )


def conda_metadata_folders() -> set[str]:
    """Return the names of the metadata folders of the packages that conda has installed.

    The INSTALLER file cannot tell, since it says pip in many conda packages.
    """
    records = Path(sys.base_prefix).glob("conda-meta/*.json")
    listed = "".join(path.read_text(errors="replace") for path in records)
    return set(re.findall(r"site-packages/([^/\"]+-info)", listed))


def _cuda_of_torch() -> str | None:
    torch = find_spec("torch")
    file = Path(torch.origin).with_name("version.py") if torch and torch.origin else None
    text = file.read_text(errors="replace") if file and file.is_file() else ""
    match = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", text, re.M)
    return match[1] if match else None
