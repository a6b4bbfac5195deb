"""Which CUDA PyPI's wheels of torch are built for. Their names do not say."""

import re

from packaging.version import Version

from torchmatrix.model.dependencies import Target
from torchmatrix.model.releases import FIRST_ARM_CUDA_ON_PYPI, numbers, release_of
from torchmatrix.sources.upstream.indexes import file_name, wheel_versions
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.metadata import requirements_of
from torchmatrix.sources.upstream.package_files import PUBLIC, releases_on

_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")


def cuda_on_pypi(torch: str, lookup: Lookup) -> str | None:
    """Return the CUDA version of PyPI's wheel of this torch, or None if it has no CUDA.

    Known releases are looked up in the tables, since a mirror without range requests would
    otherwise have to send each of their wheels in full.
    """
    platform = lookup.platform
    is_too_old = platform.machine != "x86_64" and numbers(torch) < FIRST_ARM_CUDA_ON_PYPI
    if platform.system != "linux" or is_too_old:
        return None
    release = release_of(torch)
    return release.pypi_cuda if release else cuda_in_metadata(torch, lookup)


def cuda_in_metadata(torch: str, lookup: Lookup) -> str | None:
    for url in releases_on(PUBLIC, "torch", lookup).get(Version(torch), ()):
        if versions := wheel_versions(file_name(url), lookup.platform, prereleases=True):
            target = Target(versions[1], lookup.platform)
            pins = (
                re.search(r"\d+\.\d+", str(need.specifier))
                for need in requirements_of(url, lookup)
                if _RUNTIME.fullmatch(need.name) and target.takes(str(need.marker or ""))
            )
            return next((pin[0] for pin in pins if pin), None)
    return None
